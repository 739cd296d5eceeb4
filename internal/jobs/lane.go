package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

const (
	// readAhead bounds the jobs of one lane that are in memory and have no grant yet.
	readAhead = 16
	// recheckEvery is how soon a waiting job is dropped after it has been
	// cancelled, or started by another node, if it was not the first of its lane.
	// A lane with no grant for this long is slow.
	recheckEvery = 5 * time.Second
	// maxRest is the longest that a deferred lane goes without asking, so that it
	// notices a reload or a resume.
	maxRest = 30 * time.Second
)

// laneWorker starts the jobs of one lane, each as soon as its limits allow.
//
// A slow lane has only its oldest job in memory, on every node. A fast one
// reads jobs ahead in batches. On a shared store, where each grant takes a round
// trip, those jobs wait at the gate together, and nodes pick different ones.
// Otherwise they go to the gate one by one, which keeps their order exact.
//
// Only the goroutine of run uses the fields.
type laneWorker struct {
	*dispatcher
	prefix     string // of the lane's entries in the index
	pending    []*pendingJob
	atGate     int // how many of those have a goroutine that has not yet sent to admissions
	admissions chan admission
	lastGrant  time.Time // or when the worker began
	fast       bool
	readsAhead bool // it holds one of lanesAhead
}

// pendingJob is a job that is in memory, and counted in the dispatcher's loaded.
type pendingJob struct {
	entry   string
	job     *Job
	request *Request
	size    int64
	cancel  context.CancelFunc // nil until it goes to the gate
	dropped bool
}

// admission is the end of a job's wait. With no error, the job was granted.
type admission struct {
	*pendingJob
	err error
}

func newLaneWorker(d *dispatcher, prefix string) *laneWorker {
	return &laneWorker{dispatcher: d, prefix: prefix, admissions: make(chan admission, readAhead), lastGrant: time.Now()}
}

// run works until no job is due, the lane is deferred, or its time slice ends.
// It returns how long the lane should rest.
func (w *laneWorker) run(firstChanged <-chan struct{}) (rest time.Duration) {
	defer w.close()
	began := time.Now()
	recheck := time.NewTicker(recheckEvery)
	defer recheck.Stop()
	for recheckDue := false; w.ctx.Err() == nil; {
		if len(w.pending) == 0 && w.rotation.active() && time.Since(began) > timeSlice {
			return 0
		}
		if recheckDue || len(w.pending) <= w.capacity()/2 {
			recheckDue = false
			found, err := w.refill()
			if err != nil {
				return pollEvery
			}
			if !found && len(w.pending) == 0 {
				return 0
			}
		}
		if err := w.sendToGate(); err != nil {
			return restAfter(err)
		}
		if len(w.pending) == 0 {
			continue
		}
		select {
		case first := <-w.admissions:
			if err := w.collect(first); err != nil {
				return restAfter(err)
			}
		case <-firstChanged:
			recheckDue = true
		case <-recheck.C:
			recheckDue = true
			w.setFast(w.fast && time.Since(w.lastGrant) < recheckEvery)
		}
	}
	return 0
}

// restAfter says how long a lane rests after the error that stopped its worker.
func restAfter(err error) time.Duration {
	if refusal, ok := errors.AsType[*call.Refusal](err); ok {
		// It comes back early, so that it is already waiting when there is room.
		return min(max(refusal.RetryAfter-timeSlice, pollEvery), maxRest)
	}
	if errors.Is(err, context.Canceled) {
		return 0
	}
	return pollEvery
}

// capacity is how many jobs may be pending.
func (w *laneWorker) capacity() int {
	if w.readsAhead {
		return readAhead
	}
	return 1
}

// setFast notes the lane's pace. No lane counts as fast while lanes rotate,
// because memory may be what they are short of.
func (w *laneWorker) setFast(fast bool) {
	w.fast = fast && !w.rotation.active()
	switch {
	case w.fast && !w.readsAhead:
		w.readsAhead = w.lanesAhead.TryAcquire(1)
	case !w.fast && w.readsAhead:
		w.readsAhead = false
		w.lanesAhead.Release(1)
	}
}

// sendToGate starts the wait of each pending job that may wait now.
func (w *laneWorker) sendToGate() error {
	for _, p := range slices.Clone(w.pending) {
		if w.atGate > 0 && !w.runner.store.Shared() {
			return nil
		}
		if p.cancel != nil {
			continue
		}
		prepared, err := w.prepare(p)
		if err != nil {
			w.drop(p)
			if err := w.failIfRefused(p.job, err); err != nil {
				return err
			}
			continue
		}
		ctx, cancel := context.WithCancel(w.ctx)
		p.cancel = cancel
		w.atGate++
		d, c, admissions := w.dispatcher, w.attempts.join(), w.admissions
		d.runner.workers.Go(func() {
			defer cancel()
			d.admitAndSend(ctx, p, prepared, c, admissions)
		})
	}
	return nil
}

// collect takes in an admission, and any others that are ready. An error stops the worker.
func (w *laneWorker) collect(a admission) error {
	for {
		w.atGate--
		w.remove(a.pendingJob)
		if a.err == nil {
			w.setFast(time.Since(w.lastGrant) < recheckEvery)
			w.lastGrant = time.Now()
		} else if !a.dropped {
			if err := w.failIfRefused(a.job, a.err); err != nil {
				return err
			}
		}
		select {
		case a = <-w.admissions:
			continue
		default:
		}
		if w.markFailedLately() {
			return errMarkFailed
		}
		return nil
	}
}

// errMarkFailed keeps a lane from spinning on a store that reads but cannot write.
var errMarkFailed = errors.New("the store failed to mark a job as running")

// failIfRefused ends a job that no wait could help. It returns any other error as it is.
func (w *laneWorker) failIfRefused(job *Job, err error) error {
	if refusal, ok := errors.AsType[*call.Refusal](err); ok && !refusal.Deferred() {
		return w.runner.endUnsent(w.ctx, job, Failed, refusal.Message)
	}
	return err
}

// drop leaves a job to the store. One that is at the gate stays pending until its wait has ended.
func (w *laneWorker) drop(p *pendingJob) {
	if p.cancel != nil {
		p.dropped = true
		p.cancel()
		return
	}
	w.remove(p)
	w.loaded.Release(p.size)
}

func (w *laneWorker) remove(p *pendingJob) {
	w.pending = slices.DeleteFunc(w.pending, func(other *pendingJob) bool { return other == p })
}

// close drops the pending jobs, and returns when none waits any more.
func (w *laneWorker) close() {
	for _, p := range slices.Clone(w.pending) {
		w.drop(p)
	}
	for range w.atGate {
		<-w.admissions
	}
	w.setFast(false)
}
