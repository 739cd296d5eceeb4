package limit

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// bucket uses a rate.Limiter as a counter only: its reservations cannot be
// refunded or moved, so none is ever waited for.
type bucket struct {
	rate   *Rate
	tokens *rate.Limiter
	fullAt time.Time // the last spending that found the bucket full
}

// crumb is the rounding error forgiven in a count of tokens.
const crumb = 1e-9

func newBucket(r *Rate) *bucket {
	return &bucket{rate: r, tokens: rate.NewLimiter(rate.Limit(float64(r.Count)/r.Per.Seconds()), int(r.Burst))}
}

func (b *bucket) ReadyAt(now time.Time, held, need int64) time.Time {
	short := float64(held+need) - b.tokens.TokensAt(now)
	if short <= crumb {
		return now
	}
	return now.Add(max(1, b.rate.TimeFor(short)))
}

func (b *bucket) Spend(now time.Time, units int64) {
	if b.tokens.TokensAt(now) >= float64(b.rate.Burst) {
		b.fullAt = now
	}
	// A Limiter goes into debt only by its burst at a time.
	if units > b.rate.Burst {
		b.tokens.SetBurstAt(now, int(units))
		defer b.tokens.SetBurstAt(now, int(b.rate.Burst))
	}
	b.tokens.ReserveN(now, int(units))
}

func (b *bucket) Refund(now, spentAt time.Time, units int64) {
	// Tokens spent a window ago, or before the bucket was last full, have come
	// back by themselves.
	if now.Sub(spentAt) < b.rate.Window() && !b.fullAt.After(spentAt) {
		b.tokens.ReserveN(now, -int(units))
	}
}

func (b *bucket) Used(now time.Time) int64 {
	return b.rate.Burst - int64(math.Floor(b.tokens.TokensAt(now)+crumb))
}

func (b *bucket) History(now time.Time) []Spent {
	missing := float64(b.rate.Burst) - b.tokens.TokensAt(now)
	if missing <= crumb {
		return nil
	}
	whole := math.Ceil(missing - crumb)
	return []Spent{{now.Add(-b.rate.TimeFor(max(0, whole-missing))), int64(whole)}}
}

func (b *bucket) IdleAt(now time.Time) time.Time { return b.ReadyAt(now, 0, b.rate.Burst) }
