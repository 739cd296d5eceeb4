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
	// maxLanes bounds the lanes of one vendor that have a worker. With more, the lanes rotate.
	maxLanes = 2000
	// maxLanesAhead bounds how many of those read jobs ahead. The others read one at a time.
	maxLanesAhead = 32
	// maxLoaded bounds the bytes of one vendor's requests that wait in memory or are being sent.
	maxLoaded = 128 << 20
	// maxResting bounds the lanes that are remembered to be blocked.
	maxResting = 100_000
	// pollEvery is how soon the jobs that other nodes store are noticed.
	pollEvery = time.Second
)

// dispatcher gives a worker to each of one vendor's lanes that has a job due.
// It finds them by going through the index, so it holds nothing for a waiting job.
type dispatcher struct {
	runner       *Runner
	name         string
	vendor       atomic.Pointer[Vendor]
	markFailedAt atomic.Pointer[time.Time] // when the store last failed to mark a job as running
	ctx          context.Context
	stop         context.CancelFunc
	woken        chan struct{}

	lanes      *semaphore.Weighted // of maxLanes
	lanesAhead *semaphore.Weighted // of maxLanesAhead
	loaded     *semaphore.Weighted // of maxLoaded
	attempts   attemptLimit
	rotation   *rotation

	mu           sync.Mutex             // guards the maps, whose keys are the lanes' prefixes in the index
	active       map[string]*activeLane // the lanes that have a worker
	restingUntil map[string]time.Time   // the lanes that were deferred
}

// activeLane is how the sweeps tell a worker that its lane's first job has gone,
// since another node has started it or it was cancelled. The gate may be saving room for that job.
type activeLane struct {
	first   string    // the lane's first entry, or empty if it had none
	toldAt  time.Time // when the worker was last told of a change
	changed chan struct{}
}

func newDispatcher(r *Runner, name string, v *Vendor) *dispatcher {
	d := &dispatcher{
		runner:       r,
		name:         name,
		woken:        make(chan struct{}, 1),
		lanes:        semaphore.NewWeighted(maxLanes),
		lanesAhead:   semaphore.NewWeighted(maxLanesAhead),
		loaded:       semaphore.NewWeighted(maxLoaded),
		active:       make(map[string]*activeLane),
		restingUntil: make(map[string]time.Time),
	}
	d.ctx, d.stop = context.WithCancel(r.starting)
	d.rotation = newRotation(d.ctx)
	d.configure(v)
	return d
}

func (d *dispatcher) configure(v *Vendor) {
	d.vendor.Store(v)
	d.attempts.setLimit(v.Policy.AtOnce)
}

// wake asks for another pass through the lanes. It does not block.
func (d *dispatcher) wake() { signal(d.woken) }

// signal leaves a signal in a channel with room for one, unless one is waiting there.
func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (d *dispatcher) run() {
	for d.ctx.Err() == nil {
		s := sweep{dispatcher: d, next: d.runner.now().Add(pollEvery), firsts: make(map[string]string)}
		d.forgetRested()
		s.visitLanes(plainMark)
		if mark := d.runner.currentSecret().mark; mark != plainMark {
			s.visitLanes(mark)
		}
		s.tellWorkers()
		// However many lanes there are, scanning takes at most a fifth of the time.
		sleep(d.ctx, 10*time.Millisecond+4*min(s.scanning, pollEvery))
		select {
		case <-d.woken:
		case <-time.After(s.next.Sub(d.runner.now())):
		case <-d.ctx.Done():
		}
	}
}

func (d *dispatcher) startWorker(lane, first string) {
	if err := d.rotation.acquire(d.lanes, 1); err != nil {
		return // The dispatcher has stopped.
	}
	a := &activeLane{first: first, changed: make(chan struct{}, 1)}
	d.setActive(lane, a)
	d.runner.workers.Go(func() {
		rest := newLaneWorker(d, lane).run(a.changed)
		d.setIdle(lane, rest)
		d.lanes.Release(1)
		d.wake()
	})
}

func (d *dispatcher) setActive(lane string, a *activeLane) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.active[lane] = a
}

func (d *dispatcher) setIdle(lane string, rest time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.active, lane)
	if rest > 0 && len(d.restingUntil) < maxResting {
		d.restingUntil[lane] = d.runner.now().Add(rest)
	}
}

func (d *dispatcher) forgetRested() {
	now := d.runner.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.restingUntil, func(_ string, until time.Time) bool { return !until.After(now) })
}

// markFailedLately reports whether the store has just failed to mark a job as running.
func (d *dispatcher) markFailedLately() bool {
	failedAt := d.markFailedAt.Load()
	return failedAt != nil && time.Since(*failedAt) <= pollEvery
}
