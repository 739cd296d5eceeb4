package jobs_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/outpace-proxy/outpace/internal/jobs"
	"github.com/outpace-proxy/outpace/internal/kv"
	"github.com/outpace-proxy/outpace/internal/kv/kvtest"
)

// distantStore is a store that is a round trip away.
type distantStore struct {
	kv.Store
	roundTrip time.Duration
	shared    bool
}

func (s distantStore) Shared() bool { return s.shared }

func (s distantStore) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	time.Sleep(s.roundTrip / 2)
	defer time.Sleep(s.roundTrip / 2)
	return s.Store.Get(ctx, keys...)
}

func (s distantStore) Scan(ctx context.Context, after, before string, most int) ([]string, error) {
	time.Sleep(s.roundTrip / 2)
	defer time.Sleep(s.roundTrip / 2)
	return s.Store.Scan(ctx, after, before, most)
}

func (s distantStore) Apply(ctx context.Context, c *kv.Change) error {
	time.Sleep(s.roundTrip / 2)
	defer time.Sleep(s.roundTrip / 2)
	return s.Store.Apply(ctx, c)
}

// pacedVendor is a Sender with a limit that all nodes share. Each grant takes a
// token and two round trips, and the token comes back a second after the call
// arrives. A request's body is its number, and one with a target never gets a grant.
type pacedVendor struct {
	tokens     chan struct{}
	roundTrip  time.Duration
	answerTime time.Duration

	mu          sync.Mutex
	granted     []int
	sent        []int
	lastSent    time.Time
	wasted      int           // grants that were given back
	longestHold time.Duration // of a grant, before it was used or given back
	open, peak  int
	atGate      atomic.Int64
}

type pacedAttempt struct {
	*pacedVendor
	number    int
	blocked   bool
	grantedAt time.Time
}

func (v *pacedVendor) Prepare(_ context.Context, r *jobs.Request, _ int) (jobs.Prepared, error) {
	number, err := strconv.Atoi(string(r.Body))
	return &pacedAttempt{pacedVendor: v, number: number, blocked: len(r.Target) > 0}, err
}

func (a *pacedAttempt) Admit(ctx context.Context, _ time.Duration) (jobs.Attempt, error) {
	a.atGate.Add(1)
	defer a.atGate.Add(-1)
	tokens := a.tokens
	if a.blocked {
		tokens = nil
	}
	time.Sleep(a.roundTrip)
	select {
	case <-tokens:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	time.Sleep(a.roundTrip)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.granted, a.grantedAt = append(a.granted, a.number), time.Now()
	return a, nil
}

func (a *pacedAttempt) Idempotent() bool { return false }

func (a *pacedAttempt) Cancel() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wasted++
	a.longestHold = max(a.longestHold, time.Since(a.grantedAt))
	time.AfterFunc(a.roundTrip, func() { a.addTokens(1) })
}

func (a *pacedAttempt) Send(context.Context) jobs.Report {
	a.mu.Lock()
	a.sent, a.lastSent = append(a.sent, a.number), time.Now()
	a.longestHold = max(a.longestHold, time.Since(a.grantedAt))
	a.open++
	a.peak = max(a.peak, a.open)
	a.mu.Unlock()
	time.AfterFunc(time.Second, func() { a.addTokens(1) })
	time.Sleep(a.answerTime)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open--
	return jobs.Report{Result: &jobs.Result{Status: http.StatusOK}}
}

func (v *pacedVendor) addTokens(count int) {
	for range count {
		v.tokens <- struct{}{}
	}
}

// cluster is some runners on one store and one vendor, which starts with no tokens.
type cluster struct {
	*pacedVendor
	t         *testing.T
	store     distantStore
	policy    jobs.Policy
	submitter *jobs.Runner
	submitted int
}

func newCluster(t *testing.T, roundTrip time.Duration, shared bool) *cluster {
	memory := kvtest.NewMemory()
	c := &cluster{
		pacedVendor: &pacedVendor{tokens: make(chan struct{}, 10_000), roundTrip: roundTrip, answerTime: 10 * time.Millisecond},
		t:           t,
		store:       distantStore{memory, roundTrip, shared},
		policy:      *policy,
		submitter:   jobs.NewRunner(memory, jobs.NewSecret(""), zap.NewNop()),
	}
	c.policy.AtOnce = 256
	t.Cleanup(func() { c.submitter.Close(t.Context()) })
	return c
}

// submit stores jobs in turn in this many lanes. They are blocked if they have a target.
func (c *cluster) submit(count, lanes int, target string) {
	for i := range count {
		d := draft(http.MethodPost, target, strconv.Itoa(c.submitted))
		d.Lane = fmt.Sprint(target, i%lanes)
		if _, _, err := c.submitter.Prepare(d).Store(c.t.Context()); err != nil {
			c.t.Fatal(err)
		}
		c.submitted++
	}
}

func (c *cluster) startNodes(count int) (runners []*jobs.Runner) {
	for range count {
		r := jobs.NewRunner(c.store, jobs.NewSecret(""), zap.NewNop())
		r.Configure(jobs.NewSecret(""), map[string]jobs.Vendor{"acme": {Policy: &c.policy, Sender: c.pacedVendor}})
		c.t.Cleanup(func() { r.Close(c.t.Context()) })
		runners = append(runners, r)
	}
	return runners
}

// after lets time pass, checks that count jobs have been sent once each, and
// calls check with the vendor locked.
func (c *cluster) after(d time.Duration, count int, check func()) {
	c.t.Helper()
	time.Sleep(d)
	c.mu.Lock()
	defer c.mu.Unlock()
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(c.sent)))); len(c.sent) != count || distinct != count {
		c.t.Fatalf("%d jobs were sent in %d calls, want %d", distinct, len(c.sent), count)
	}
	check()
}

// mostOvertaken is the furthest that any job was sent behind its position in the order of submission.
func (c *cluster) mostOvertaken() (most int) {
	for position, number := range c.sent {
		most = max(most, position-number)
	}
	return most
}

func TestADistantStoreLeavesTheRateFull(t *testing.T) {
	const count, rate = 3000, 100
	for _, nodes := range []int{1, 3} {
		for _, roundTrip := range []time.Duration{5 * time.Millisecond, 20 * time.Millisecond} {
			bubble(t, fmt.Sprint(nodes, " nodes at ", roundTrip), func(t *testing.T) {
				c := newCluster(t, roundTrip, true)
				c.submit(count, 1, "")
				c.addTokens(rate)
				start := time.Now()
				c.startNodes(nodes)
				c.after(4*time.Minute, count, func() {
					used := float64(count-rate) / rate / c.lastSent.Sub(start).Seconds()
					if overtaken := c.mostOvertaken(); overtaken > 5*rate {
						t.Errorf("a job was overtaken by %d later ones", overtaken)
					}
					if used < 0.9 || c.wasted > count/10 {
						t.Errorf("%.0f%% of the rate was used and %d grants wasted, want 90%% and at most %d", 100*used, c.wasted, count/10)
					}
				})
			})
		}
	}
}

func TestTheJobsAssignedToANodeThatStopsAreSentByTheOthers(t *testing.T) {
	bubble(t, "at the full rate", func(t *testing.T) {
		c := newCluster(t, 5*time.Millisecond, true)
		c.submit(2000, 1, "")
		c.addTokens(100)
		nodes := c.startNodes(3)
		time.Sleep(3 * time.Second)
		nodes[0].Close(t.Context())
		c.after(20*time.Second, 2000, func() {})
	})
}

func TestANodeSoonStopsWaitingForAJobThatAnotherHasSent(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		c := newCluster(t, time.Millisecond, true)
		c.submit(1, 1, "")
		c.startNodes(3)
		time.Sleep(300 * time.Millisecond)
		c.tokens <- struct{}{}
		// The check comes before the token's return, which would end a wait too.
		c.after(900*time.Millisecond, 1, func() {
			if waiting := c.atGate.Load(); waiting > 0 {
				t.Errorf("%d nodes still wait for the job", waiting)
			}
		})
	})
}

func TestJobsAreGrantedInOrder(t *testing.T) {
	bubble(t, "on a store that is not shared", func(t *testing.T) {
		c := newCluster(t, 0, false)
		c.submit(1000, 1, "")
		c.addTokens(300)
		c.startNodes(1)
		c.after(5*time.Second, 1000, func() {
			if !slices.IsSorted(c.granted) || c.wasted > 0 {
				t.Errorf("%d grants were wasted, and the order was %v", c.wasted, c.granted)
			}
		})
	})
}

func TestAtOnceHoldsWhenManyLanesAreGrantedTogether(t *testing.T) {
	for _, tc := range []struct{ jobs, lanes int }{{1500, 1500}, {1200, 400}, {1000, 20}, {1000, 1}} {
		bubble(t, fmt.Sprint(tc.jobs, " jobs in ", tc.lanes), func(t *testing.T) {
			c := newCluster(t, time.Millisecond, true)
			c.answerTime = 10 * time.Second
			c.submit(tc.jobs, tc.lanes, "")
			c.startNodes(1)
			time.Sleep(time.Minute)
			c.addTokens(5000)
			rounds := tc.jobs/c.policy.AtOnce + 1
			c.after(time.Duration(rounds)*c.answerTime, tc.jobs, func() {
				// Only the jobs that were at the gate when the slots ran out give a grant back.
				mostWasted := min(1500, 16*tc.lanes)
				if c.peak != c.policy.AtOnce || c.wasted > mostWasted || c.longestHold > c.roundTrip {
					t.Errorf("%d were at the vendor at once, %d grants were wasted, and one was held for %v", c.peak, c.wasted, c.longestHold)
				}
			})
		})
	}
}

func TestBlockedLanesDoNotHoldTheLastSlot(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		c := newCluster(t, 0, true)
		c.answerTime = 10 * time.Minute
		c.addTokens(1000)
		c.submit(c.policy.AtOnce-1, 1, "")
		c.startNodes(1)
		time.Sleep(5 * time.Second)
		c.submit(1000, 1000, "blocked")
		time.Sleep(2 * time.Second)
		c.submit(1, 1, "")
		c.after(10*time.Second, c.policy.AtOnce, func() {})
	})
}

func TestAStaleIndexEntryDoesNotHoldUpItsLane(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		n, d := start(t, ""), draft(http.MethodPost, "200", "")
		d.Delay = time.Second
		id := n.submit(d)
		entries, _ := n.memory.Scan(t.Context(), "w/", "w/~", 1)
		time.Sleep(2 * time.Second)
		if err := n.memory.Apply(t.Context(), &kv.Change{Add: entries}); err != nil {
			t.Fatal(err)
		}
		next := n.submit(d)
		time.Sleep(2 * time.Second)
		n.want(id, jobs.Succeeded, 1)
		n.want(next, jobs.Succeeded, 1)
	})
}

func (*pacedVendor) Forecast(context.Context, *jobs.Request, int64) jobs.Forecast {
	return jobs.Forecast{}
}
