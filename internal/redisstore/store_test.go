package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/outpace-proxy/outpace/integration/testredis"
	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/limit"
	"github.com/outpace-proxy/outpace/internal/quota"
	"github.com/outpace-proxy/outpace/internal/quota/quotatest"
	"github.com/outpace-proxy/outpace/internal/quota/replicated"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line wins

// clock stands still until a test moves it.
type clock struct{ elapsed atomic.Int64 }

func (c *clock) now() time.Time {
	return time.Date(2030, time.March, 9, 12, 0, 0, 0, time.UTC).Add(time.Duration(c.elapsed.Load()))
}

type cleaner interface {
	Fatal(args ...any)
	Cleanup(func())
}

// patient lifts the deadlines of commands, or a busy machine would seem an outage.
type patient struct{}

func (patient) DialHook(next redis.DialHook) redis.DialHook { return next }

func (patient) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return next(context.WithoutCancel(ctx), cmd) }
}

func (patient) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func openStore(t cleaner, server *testredis.Server, prefix string, c *clock) *Store {
	s, err := Open(Endpoint{URL: server.URL + "?read_timeout=45s&dial_timeout=45s"}, prefix, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	s.clock = c.now
	s.client.AddHook(patient{})
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// openLedger returns a ledger whose log is old enough to grant, and what moves its clock.
func openLedger(t cleaner, server *testredis.Server, prefix string, c *clock, rules quota.Rules) (quota.Ledger, func(time.Duration)) {
	ledgers, err := openStore(t, server, prefix, c).Ledgers([]string{"acme"})
	if err != nil {
		t.Fatal(err)
	}
	l := ledgers["acme"]
	advance := func(d time.Duration) {
		// What the ledger was told so far must be stamped before the clock moves.
		if err := l.Sync(context.Background()); err != nil {
			t.Fatal(err)
		}
		c.elapsed.Add(int64(d))
	}
	l.Configure(rules)
	advance(5 * time.Second)
	return l, advance
}

func TestLedger(t *testing.T) {
	server := testredis.Start(t)
	quotatest.Run(t, func(t *testing.T) (quota.Ledger, func(time.Duration)) {
		return openLedger(t, server, rand.Text(), new(clock), quota.Rules{})
	}, nil)
}

func TestRedisDecidesAsMemoryDoes(t *testing.T) {
	server := testredis.Start(t)
	rapid.Check(t, func(t *rapid.T) {
		c := new(clock)
		l, advance := openLedger(t, server, rand.Text(), c, quota.Rules{})
		// A new config applies to the replica at once, so the steps before it must have been played.
		quotatest.Compare(t, quota.NewMemory("salt", c.now), settled{l, advance}, advance, func() {
			server.Client.ScriptFlush(context.Background())
		})
	})
}

type settled struct {
	quota.Ledger
	advance func(time.Duration)
}

func (s settled) Configure(rules quota.Rules) {
	s.advance(0)
	s.Ledger.Configure(rules)
}

func hourly(count int64) quota.Rules {
	rate := limit.Rate{Text: "hourly", Count: count, Per: time.Hour}
	return quota.Rules{MaxKeys: 10, Limits: map[string]*quota.Limit{"": {Rates: []limit.Rate{rate}}}}
}

// send makes calls until count have gone or one is refused, and returns how many went.
func send(t *testing.T, l quota.Ledger, count int) int {
	t.Helper()
	for sent := range count {
		grant, _, err := quotatest.Take(t.Context(), l, &call.Claim{Calls: 1, Charges: []call.Charge{{Cost: 1}}})
		if err != nil {
			t.Fatal(err)
		} else if grant == nil {
			return sent
		}
		grant.Answer(t.Context(), &call.Verdict{Status: http.StatusOK})
		grant.Finish()
	}
	return count
}

func TestCompactionBoundsTheLogAndLosesNothing(t *testing.T) {
	server, c := testredis.Start(t), new(clock)
	first, advance := openLedger(t, server, "test", c, hourly(15_010))
	for range 15 {
		send(t, first, 1000)
		advance(6 * time.Second)
	}
	head := server.Client.HGetAll(t.Context(), "test:{acme}:head").Val()
	if integer(head["first"]) == 0 || head["snapshot"] == "" {
		t.Errorf("of %s entries, none was dropped", head["next"])
	}
	second, hearSecond := openLedger(t, server, "test", c, hourly(15_010))
	for range 3 { // a jump of the clock looks like an outage, after which each node is awaited
		advance(0)
		hearSecond(0)
	}
	if sent := send(t, second, 100); sent != 10 {
		t.Errorf("a new node sent %d calls, want the 10 that were left", sent)
	}
}

func TestAnEvictedKeyIsRestored(t *testing.T) {
	server := testredis.Start(t)
	for _, key := range []string{"head", "log"} {
		l, advance := openLedger(t, server, key, new(clock), hourly(5))
		send(t, l, 3)
		server.Client.Del(t.Context(), key+":{acme}:"+key)
		advance(time.Second)     // The node notices the loss, and restores the log.
		advance(5 * time.Second) // The hold that follows a restore ends.
		if sent := send(t, l, 100); sent != 2 {
			t.Errorf("without the %s, %d calls went, want the 2 that were left", key, sent)
		}
	}
}

func TestWhichSnapshotARestoreKeeps(t *testing.T) {
	server, at := testredis.Start(t), time.Now()
	for name, tc := range map[string]struct {
		later time.Duration
		seen  bool
		want  string
	}{
		"a newer one":                          {time.Microsecond, false, "second"},
		"an older one":                         {-time.Microsecond, true, "first"},
		"one as old, whose node saw the first": {0, true, "second"},
		"one as old, whose node did not":       {0, false, "first"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, log := t.Context(), openStore(t, server, rand.Text(), new(clock)).vendorLog("acme")
			load := func() (snapshot, epoch string) {
				text, tail, err := log.Load(ctx)
				if err != nil {
					t.Fatal(err)
				}
				return string(text), tail.End.Epoch
			}
			_, epoch := load()
			_, firstErr := log.Restore(ctx, []byte("first"), at, epoch)
			if tc.seen {
				_, epoch = load()
			}
			stored, secondErr := log.Restore(ctx, []byte("second"), at.Add(tc.later), epoch)
			got, _ := load()
			if err := errors.Join(firstErr, secondErr); err != nil || got != tc.want || stored != (got == "second") {
				t.Errorf("got %q, stored: %t, and %v; want %q", got, stored, err, tc.want)
			}
		})
	}
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	server := testredis.Start(t)
	running, _ := openLedger(t, server, "test", new(clock), hourly(5))
	server.Client.HSet(t.Context(), "test:{acme}:head", "format", logFormat+1)
	entries := server.Client.LLen(t.Context(), "test:{acme}:log").Val()

	_, atStart := openStore(t, server, "test", new(clock)).Ledgers([]string{"acme"})
	whileRunning := running.Apply(t.Context(), quota.Command{Verb: quota.Pause})
	for _, err := range []error{atStart, whileRunning} {
		if err == nil || !strings.Contains(err.Error(), "has format 2") {
			t.Errorf("got %v, want the format named", err)
		}
	}
	if now := server.Client.LLen(t.Context(), "test:{acme}:log").Val(); now != entries {
		t.Errorf("the log went from %d entries to %d", entries, now)
	}
}

func TestABadURLIsNotRepeated(t *testing.T) {
	for _, url := range []string{"redis://:hunter2@host:port", "redis://:1/hunter2@host", "http://:hunter2@host", "redis://host?hunter2=1", "hunter2"} {
		if err := CheckURL(url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("CheckURL(%q) = %v", url, err)
		}
	}
}

func TestADamagedHeadOrKeyIsKnownForDamage(t *testing.T) {
	server := testredis.Start(t)
	for name, damage := range map[string][]any{
		"field": {"HSET", "field:{acme}:head", "next", "x"},
		"head":  {"SET", "head:{acme}:head", "x"},
		"list":  {"SET", "list:{acme}:log", "x"},
	} {
		log := openStore(t, server, name, new(clock)).vendorLog("acme")
		if _, _, err := log.Load(t.Context()); err != nil {
			t.Fatal(err)
		}
		server.Client.Do(t.Context(), damage...)
		if _, _, err := log.Load(t.Context()); !errors.Is(err, replicated.ErrDamaged) {
			t.Errorf("with a damaged %s, got %v", name, err)
		}
	}
}
