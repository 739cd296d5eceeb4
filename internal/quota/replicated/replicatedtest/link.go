package replicatedtest

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/outpace-proxy/outpace/internal/quota/replicated"
)

// Fault is what is wrong with a link.
type Fault int32

// The faults.
const (
	None   Fault = iota
	Cut          // nothing gets through, and the node is told at once
	Deaf         // requests get through, and replies do not
	Frozen       // requests wait until the fault ends, or they time out
)

// ErrCut is the error of a link that has a fault.
var ErrCut = errors.New("cut off")

// Link is one node's way to a store. It is a replicated.Store.
type Link struct {
	store    *Store
	oneWay   atomic.Int64
	fault    atomic.Int32
	requests atomic.Int64
	lastErr  atomic.Pointer[error]
}

// Link returns a link that takes so long in each direction.
func (s *Store) Link(oneWay time.Duration) *Link {
	l := &Link{store: s}
	l.SetDelay(oneWay)
	return l
}

// SetDelay changes how long the link takes in each direction.
func (l *Link) SetDelay(oneWay time.Duration) { l.oneWay.Store(int64(oneWay)) }

// Set begins a fault, or ends it with None.
func (l *Link) Set(f Fault) { l.fault.Store(int32(f)) }

// Requests is the number of requests that the node has made.
func (l *Link) Requests() int64 { return l.requests.Load() }

// LastError is the last error that the node has reported, or nil.
func (l *Link) LastError() error {
	if err := l.lastErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Carry takes a request to the other end, runs it there, and brings back its reply.
func (l *Link) Carry(ctx context.Context, request func()) error {
	l.requests.Add(1)
	time.Sleep(time.Duration(l.oneWay.Load()))
	for Fault(l.fault.Load()) == Frozen {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if Fault(l.fault.Load()) == Cut {
		return ErrCut
	}
	request()
	time.Sleep(time.Duration(l.oneWay.Load()))
	if Fault(l.fault.Load()) == Deaf {
		return ErrCut
	}
	return nil
}

// Beat implements replicated.Store.
func (l *Link) Beat(ctx context.Context, b replicated.Beat) (news replicated.News, err error) {
	err = l.Carry(ctx, func() { news = l.store.beat(b) })
	return news, err
}

// Report implements replicated.Store.
func (l *Link) Report(_ string, err error) {
	if err != nil {
		l.lastErr.Store(&err)
	}
}

// Log implements replicated.Store.
func (l *Link) Log(vendor string) replicated.Log { return vendorLog{l, vendor} }

type vendorLog struct {
	link   *Link
	vendor string
}

func (v vendorLog) run(ctx context.Context, request func(*log)) error {
	return v.link.Carry(ctx, func() { v.link.store.withLog(v.vendor, request) })
}

func (v vendorLog) Load(ctx context.Context) (snapshot []byte, tail replicated.Tail, err error) {
	ctx, cancel := context.WithTimeout(ctx, replicated.RoundTripTimeout)
	defer cancel()
	err = v.run(ctx, func(l *log) {
		l.create()
		snapshot, tail = l.snapshot, l.page(l.mark)
	})
	return snapshot, tail, err
}

func (v vendorLog) Read(ctx context.Context, after replicated.Cursor) (replicated.Tail, error) {
	return v.Append(ctx, after, nil)
}

func (v vendorLog) Append(ctx context.Context, after replicated.Cursor, entry []byte) (tail replicated.Tail, _ error) {
	var diverged error
	err := v.run(ctx, func(l *log) {
		if !l.holds(after) {
			diverged = replicated.ErrDiverged
			return
		}
		tail = l.page(int(after.Next))
		if entry != nil && !tail.More {
			l.entries = append(l.entries, replicated.Entry{At: time.Now(), Batch: entry})
			next, every := l.first+len(l.entries), v.link.store.compactEvery
			tail.End, tail.Overgrown = l.cursor(next), every > 0 && next%every == 0
		}
	})
	if err != nil {
		return tail, err
	}
	return tail, diverged
}

func (v vendorLog) Compact(ctx context.Context, snapshot []byte, upTo replicated.Cursor) error {
	return v.run(ctx, func(l *log) {
		if l.holds(upTo) && int(upTo.Next) >= l.mark {
			l.entries, l.first = l.entries[l.mark-l.first:], l.mark
			l.snapshot, l.savedAt, l.mark = snapshot, upTo.At, int(upTo.Next)
		}
	})
}

func (v vendorLog) Restore(ctx context.Context, snapshot []byte, at time.Time, seenEpoch string) (stored bool, _ error) {
	err := v.run(ctx, func(l *log) {
		l.create()
		stored = at.After(l.savedAt) || at.Equal(l.savedAt) && seenEpoch == l.epoch
		if stored {
			l.epoch, l.snapshot, l.savedAt = rand.Text(), snapshot, at
		}
	})
	return stored, err
}
