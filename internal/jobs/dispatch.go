package jobs

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxLanes bounds the lanes of one vendor whose first job waits at the gate.
	// Further ones take turns with them.
	maxLanes = 2000
	// maxLoaded bounds the bytes of that vendor's requests that are in memory.
	maxLoaded = 128 << 20
	// maxAsleep bounds the lanes that are remembered to be blocked.
	maxAsleep = 100_000
	// turn is how long a lane may wait at the gate while others have no place there.
	turn = 5 * time.Second
	// lookEvery is how soon the jobs of other nodes are noticed.
	lookEvery = time.Second
	scanSize  = 100
)

// dispatcher gives a worker to each of one vendor's lanes that has a job due.
// It finds them by going through the index, so it holds nothing for a waiting job.
type dispatcher struct {
	runner   *Runner
	name     string
	vendor   atomic.Pointer[Vendor]
	failedAt atomic.Pointer[time.Time] // when a job could last not be marked as running
	ctx      context.Context
	stop     context.CancelFunc
	woken    chan struct{}
	places   *semaphore.Weighted
	loaded   *semaphore.Weighted

	mu           sync.Mutex           // guards the fields below
	active       map[string]bool      // by the lane's group in the index
	asleep       map[string]time.Time // likewise
	crowdedUntil time.Time
	roomy        context.Context // ends when lanes must start to take turns
	crowd        context.CancelFunc
	underWay     int
	eased        chan struct{} // is closed, and replaced, when underWay falls
}

func newDispatcher(r *Runner, name string, v *Vendor) *dispatcher {
	d := &dispatcher{
		runner: r, name: name, woken: make(chan struct{}, 1), eased: make(chan struct{}),
		places: semaphore.NewWeighted(maxLanes), loaded: semaphore.NewWeighted(maxLoaded),
		active: make(map[string]bool), asleep: make(map[string]time.Time),
	}
	d.vendor.Store(v)
	d.ctx, d.stop = context.WithCancel(r.starting)
	d.roomy, d.crowd = context.WithCancel(d.ctx)
	return d
}

func (d *dispatcher) wake() {
	select {
	case d.woken <- struct{}{}:
	default:
	}
}

func (d *dispatcher) run() {
	for d.ctx.Err() == nil {
		s := sweep{dispatcher: d, next: d.runner.now().Add(lookEvery)}
		d.forgetSleepers()
		s.over(plainMark)
		if mark := d.runner.currentSecret().mark; mark != plainMark {
			s.over(mark)
		}
		// However many lanes there are, looking takes at most a fifth of the time.
		sleep(d.ctx, 10*time.Millisecond+4*min(s.scanning, lookEvery))
		select {
		case <-d.woken:
		case <-time.After(s.next.Sub(d.runner.now())):
		case <-d.ctx.Done():
		}
	}
}

// sweep is one pass through the lanes.
type sweep struct {
	*dispatcher
	next     time.Time // when the first lane that was passed over is due
	scanning time.Duration
}

func (s *sweep) over(mark string) {
	prefix := byLane + mark + "/" + s.name + "/"
	for after := prefix; s.ctx.Err() == nil; {
		start := time.Now()
		entries, _ := s.runner.store.Scan(s.ctx, after, past(prefix), scanSize) // the store has logged it
		s.scanning += time.Since(start)
		for _, entry := range entries {
			if entry > after {
				lane, due, _ := split(entry)
				s.visit(lane, due)
				after = past(lane)
			}
		}
		if len(entries) < scanSize {
			return
		}
	}
}

func (s *sweep) visit(lane string, due time.Time) {
	s.mu.Lock()
	active, wakes := s.active[lane], s.asleep[lane]
	s.mu.Unlock()
	if wakes.After(due) {
		due = wakes
	}
	switch {
	case active:
	case due.After(s.runner.now()):
		if due.Before(s.next) {
			s.next = due
		}
	case s.acquire(s.places, 1):
		s.setActive(lane)
		d := s.dispatcher
		d.runner.workers.Go(func() {
			d.setIdle(lane, d.work(lane))
			d.places.Release(1)
			d.wake()
		})
	}
}

func (d *dispatcher) setActive(lane string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.active[lane] = true
}

func (d *dispatcher) setIdle(lane string, rest time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if delete(d.active, lane); rest > 0 && len(d.asleep) < maxAsleep {
		d.asleep[lane] = d.runner.now().Add(rest)
	}
}

func (d *dispatcher) forgetSleepers() {
	now := d.runner.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.asleep, func(_ string, until time.Time) bool { return !until.After(now) })
}

// acquire takes from one of the bounds. If it has to wait, the lanes that are
// blocked make way. It reports false if the dispatcher has stopped.
func (d *dispatcher) acquire(bound *semaphore.Weighted, n int64) bool {
	for acquired := bound.TryAcquire(n); !acquired; {
		d.mu.Lock()
		d.crowd()
		d.crowdedUntil = time.Now().Add(2 * turn)
		d.roomy, d.crowd = context.WithCancel(d.ctx)
		d.mu.Unlock()
		ctx, cancel := context.WithTimeout(d.ctx, 2*turn)
		acquired = bound.Acquire(ctx, n) == nil
		if cancel(); !acquired && d.ctx.Err() != nil {
			return false
		}
	}
	return true
}

// patience says for how long a lane may wait at the gate.
func (d *dispatcher) patience() (_ context.Context, budget time.Duration, crowded bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().Before(d.crowdedUntil) {
		return d.ctx, turn, true
	}
	return d.roomy, 10 * 365 * 24 * time.Hour, false
}

// awaitRoom waits until fewer than AtOnce attempts are under way. It reserves
// nothing, or lanes that are blocked would keep the others out.
func (d *dispatcher) awaitRoom() bool {
	for d.ctx.Err() == nil {
		d.mu.Lock()
		full, eased := d.underWay >= d.vendor.Load().Policy.AtOnce, d.eased
		d.mu.Unlock()
		if !full {
			return true
		}
		select {
		case <-eased:
		case <-d.ctx.Done():
		}
	}
	return false
}

func (d *dispatcher) countUnderWay(by int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.underWay += by; by < 0 {
		close(d.eased)
		d.eased = make(chan struct{})
	}
}
