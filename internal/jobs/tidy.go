package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/outpace-proxy/outpace/internal/call"
)

const (
	tidyEvery = time.Second
	// tidyAtOnce changes are made together, so that they share a commit.
	tidyAtOnce = 64
)

// tidy expires jobs, deletes those whose keep is over, and takes back those of
// runners that have died.
func (r *Runner) tidy() {
	var failedAt time.Time
	var secretErr error
	for ctx := r.starting; ; {
		err := r.eachDue(ctx, byTimer, r.timeUp)
		switch {
		case err != nil:
		case !r.store.Shared():
			err = r.each(ctx, byLease, func() string { return past(byLease) }, r.lapse)
		case time.Since(failedAt) > 2*renewEvery: // after an outage, the living renew first
			err = r.eachDue(ctx, byLease, r.lapse)
		}
		if err != nil {
			failedAt = time.Now()
		}
		was := secretErr
		if secretErr = r.checkWaiting(ctx, r.currentSecret()); secretErr != nil && was == nil {
			r.log.Error("jobs cannot be read", zap.Error(secretErr))
		}
		if !sleep(ctx, tidyEvery) {
			return
		}
	}
}

func (r *Runner) eachDue(ctx context.Context, group string, visit func(*Job) *Change) error {
	return r.each(ctx, group, func() string { return group + past(stamp(r.now())) }, visit)
}

// each makes the change that visit returns to each job in a range of the index.
// It asks for the range's end again after a scan, whose reply may have corrected the clock.
func (r *Runner) each(ctx context.Context, after string, before func() string, visit func(*Job) *Change) error {
	for {
		entries, err := r.store.Scan(ctx, after, before(), tidyAtOnce)
		entries = slices.DeleteFunc(entries, func(entry string) bool { return entry >= before() })
		if err != nil || len(entries) == 0 {
			return err
		}
		var changes errgroup.Group
		for _, entry := range entries {
			// Asked before the record is read, so an attempt that ends meanwhile is seen to have.
			if _, _, id := split(entry); r.isBusy(id) {
				continue
			}
			changes.Go(func() error {
				job, err := r.indexed(ctx, entry)
				if job != nil {
					err = r.store.Apply(ctx, visit(job))
				}
				if errors.Is(err, ErrChanged) {
					return nil // another node got there first
				}
				return err
			})
		}
		if err := changes.Wait(); err != nil {
			return err
		}
		after = entries[len(entries)-1]
	}
}

// indexed returns the job of an index entry, or nil if the job has moved on.
func (r *Runner) indexed(ctx context.Context, entry string) (*Job, error) {
	_, _, id := split(entry)
	job, err := r.Get(ctx, id)
	if errors.Is(err, ErrNoJob) { // which leaves the entry behind only if the store has lost data
		return nil, r.store.Apply(ctx, &Change{Remove: []string{entry}})
	} else if err != nil || !slices.Contains(job.entries(), entry) {
		return nil, err
	}
	return job, nil
}

func (r *Runner) timeUp(job *Job) *Change {
	if job.State.Ended() {
		return transition(job, nil)
	}
	next := new(*job)
	next.end(r.now(), Expired)
	return transition(job, next)
}

func (r *Runner) lapse(job *Job) *Change {
	p := r.policy(job.Vendor)
	if p == nil {
		p = &Policy{Attempts: job.Attempts + 1} // it is for a node that runs this vendor to judge
	}
	next := new(*job)
	next.conclude(r.now(), &Report{Outcome: call.Unknown, Retry: true, Error: "the node that was sending it stopped before it recorded an answer"}, 0, p)
	r.logEnd(next)
	return transition(job, next)
}
