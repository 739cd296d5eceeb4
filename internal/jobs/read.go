package jobs

import (
	"context"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"
	"time"
)

// ErrNoBatch says that no job has a batch's name.
var ErrNoBatch = errors.New("there is no such batch, or the keep of all its jobs has ended")

// Result returns the vendor's answer to a job that has ended with one, or else nil.
func (r *Runner) Result(ctx context.Context, job *Job) (*Result, error) {
	if !job.State.Ended() {
		return nil, nil
	}
	values, err := r.store.Get(ctx, job.payloadKey())
	if err != nil || values[0] == nil {
		return nil, err
	}
	result := new(Result)
	result.Body, err = unseal(r.currentSecret(), job.ID, values[0], result)
	return result, err
}

// Page is part of a listing.
type Page struct {
	Jobs []Summary `json:"jobs"`
	// Next, unless empty, is the after of the next page.
	Next string `json:"next,omitempty"`
}

const pageSize = 1000

// List returns the jobs of one batch, in order of submission. With no name it
// goes through all batches.
func (r *Runner) List(ctx context.Context, batch, after string) (Page, error) {
	group, page := byBatch, Page{Jobs: []Summary{}}
	if batch != "" {
		group = batchGroup(batch)
	}
	entries, err := r.store.Scan(ctx, max(after, group), past(group), pageSize)
	if err != nil || len(entries) == 0 {
		return page, err
	}
	if len(entries) == pageSize {
		last := entries[pageSize-1]
		page.Next = past(last[:len(last)-idLength+shortID]) // it goes into URLs, which are logged
	}
	found, err := r.read(ctx, idsOf(entries)...)
	for _, job := range found {
		if job != nil {
			page.Jobs = append(page.Jobs, job.Summary)
		}
	}
	return page, err
}

func idsOf(entries []string) []string {
	ids := make([]string, len(entries))
	for i, entry := range entries {
		_, _, ids[i] = split(entry)
	}
	return ids
}

// Counts has the number of jobs in each state.
type Counts map[State]int64

// Total is the number of jobs.
func (c Counts) Total() (n int64) {
	for _, count := range c {
		n += count
	}
	return n
}

// Left is the number that have not ended.
func (c Counts) Left() int64 { return c[Waiting] + c[Running] }

// Counts counts one vendor's jobs.
func (r *Runner) Counts(ctx context.Context, vendor string) (Counts, error) {
	return r.count(ctx, vendorGroup(vendor))
}

func (r *Runner) count(ctx context.Context, group string) (Counts, error) {
	names := make([]string, len(States))
	for i, state := range States {
		names[i] = group + string(state)
	}
	values, err := r.store.Counts(ctx, names...)
	counts := make(Counts)
	for i, n := range values {
		counts[States[i]] = n
	}
	return counts, err
}

// Batch is the progress of the jobs that share a name.
type Batch struct {
	Name   string `json:"name"`
	Vendor string `json:"vendor"` // of its first job
	States Counts `json:"states"`
	// ETA is nil while there is nothing to go by.
	ETA *int64 `json:"eta_seconds"`
}

// Batch returns a batch, or ErrNoBatch.
func (r *Runner) Batch(ctx context.Context, name string) (*Batch, error) {
	group := batchGroup(name)
	first, err := r.store.Scan(ctx, group, past(group), 1)
	if err != nil {
		return nil, err
	} else if len(first) == 0 || name == "" {
		return nil, ErrNoBatch
	}
	last, err := r.store.Last(ctx, past(group))
	if err != nil {
		return nil, err
	}
	ends, err := r.read(ctx, idsOf([]string{first[0], max(first[0], last)})...)
	if err != nil {
		return nil, err
	} else if slices.Contains(ends, nil) {
		return nil, ErrChanged // one has just been deleted
	}
	counts, err := r.count(ctx, group)
	return &Batch{name, ends[0].Vendor, counts, r.eta(ends[0], ends[1], counts)}, err
}

// eta goes by the batch's pace since its first job ended, but is never sooner
// than the vendor's rates allow, or than its last job may run.
func (r *Runner) eta(first, last *Job, counts Counts) *int64 {
	now, left, total := r.now(), counts.Left(), counts.Total()
	if left == 0 {
		return new(int64)
	}
	start := now
	if first.State.Ended() {
		start = first.Ended
	} else if first.State == Waiting && first.NextRun.After(now) {
		start = *first.NextRun
	}
	elapsed := now.Sub(start).Seconds()
	var guesses []float64
	if done := total - left; done > 0 && elapsed > 0 {
		guesses = append(guesses, elapsed*float64(left)/float64(done))
	}
	if last.State == Waiting && last.NextRun.After(now) {
		guesses = append(guesses, last.NextRun.Sub(now).Seconds())
	}
	if p := r.policy(first.Vendor); p != nil {
		for _, rate := range p.Rates {
			guesses = append(guesses, rate.TimeFor(float64(max(0, total-rate.Capacity()))).Seconds()-elapsed)
		}
	}
	if len(guesses) == 0 {
		return nil
	}
	return new(int64(math.Ceil(max(1, slices.Max(guesses)))))
}

// maxBatches bounds how many batches Batches looks at, in order of name.
const maxBatches = 100

// Batches returns the batches that have jobs left, and then the others.
func (r *Runner) Batches(ctx context.Context) ([]*Batch, error) {
	var busy, done []*Batch
	for after := past(batchGroup("")); len(busy)+len(done) < maxBatches; {
		entries, err := r.store.Scan(ctx, after, past(byBatch), 1)
		if err != nil || len(entries) == 0 {
			return append(busy, done...), err
		}
		group, _, _ := split(entries[0])
		name, _ := hex.DecodeString(strings.Trim(group[len(byBatch):], "/"))
		if b, err := r.Batch(ctx, string(name)); err == nil && b.States.Left() > 0 {
			busy = append(busy, b)
		} else if err == nil {
			done = append(done, b)
		}
		after = past(group)
	}
	return append(busy, done...), nil
}

// now is the store's time, as it is shown and stored.
func (r *Runner) now() time.Time { return r.store.Now().UTC().Truncate(time.Microsecond) }
