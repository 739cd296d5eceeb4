package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Store holds values by key, a sorted index of names, and counters. It knows
// nothing of jobs, so their rules exist once. It is safe for concurrent use.
type Store interface {
	// Get returns a value for each key: nil if there is none.
	Get(ctx context.Context, keys ...string) ([][]byte, error)
	// Scan returns the first names of the index that are above after and below before.
	Scan(ctx context.Context, after, before string, most int) ([]string, error)
	// Last returns the last name below before, or an empty one.
	Last(ctx context.Context, before string) (string, error)
	// Counts returns the value of each counter.
	Counts(ctx context.Context, names ...string) ([]int64, error)
	// Apply makes the whole change, durably, or none of it.
	Apply(ctx context.Context, c *Change) error
	// Now is the time on which all users of the store agree.
	Now() time.Time
	// Shared reports whether other processes may be using the store.
	Shared() bool
}

// Change is one transaction.
type Change struct {
	Expect      []Value // or else it fails with ErrChanged
	Set         []Value
	Remove, Add []string // in the index
	Count       []Count
}

// Value is what a key holds. Data is nil for nothing, and never empty.
type Value struct {
	Key  string
	Data []byte
}

// Count moves a counter. If that would take it above a Max that is not zero,
// the change fails with ErrFull.
type Count struct {
	Name    string
	By, Max int64
}

// The errors of Apply. After any but ErrUnsure, nothing was changed.
var (
	ErrChanged = errors.New("the job was changed meanwhile")
	ErrFull    = errors.New("there are as many jobs as max allows")
	ErrUnsure  = errors.New("the store did not say whether it made the change")
)

// ErrNoJob says that a job never existed, or has been deleted.
var ErrNoJob = errors.New("there is no such job, or its keep has ended")

// transition replaces a record, with all that follows from it. Either may be nil.
func transition(old, next *Job) *Change {
	var c Change
	var was, is struct{ entries, counters []string }
	record := Value{Key: recordKeys + cmp.Or(old, next).ID}
	c.Expect = []Value{record}
	if old != nil {
		c.Expect[0].Data, was.entries, was.counters = old.stored, old.entries(), old.counters()
	}
	if next != nil {
		next.stored, _ = json.Marshal(next) // it holds only finite numbers, text and nearby times
		record.Data, is.entries, is.counters = next.stored, next.entries(), next.counters()
	}
	c.Set, c.Remove, c.Add = []Value{record}, without(was.entries, is.entries), without(is.entries, was.entries)
	for _, name := range without(was.counters, is.counters) {
		c.Count = append(c.Count, Count{Name: name, By: -1})
	}
	for _, name := range without(is.counters, was.counters) {
		c.Count = append(c.Count, Count{Name: name, By: 1})
	}
	if next == nil || next.State.Ended() && !old.State.Ended() {
		c.Set = append(c.Set, Value{Key: old.payloadKey()})
	}
	if next == nil && old.Unique != "" {
		c.Set = append(c.Set, Value{Key: uniqueKeys + old.Unique})
	}
	return &c
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

// read returns a record for each id: nil if there is none.
func (r *Runner) read(ctx context.Context, ids ...string) ([]*Job, error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = recordKeys + id
	}
	values, err := r.store.Get(ctx, keys...)
	if err != nil {
		return nil, err
	}
	all := make([]*Job, len(ids))
	for i, value := range values {
		if value == nil {
			continue
		}
		all[i] = &Job{stored: value}
		if err := json.Unmarshal(value, all[i]); err != nil {
			return nil, fmt.Errorf("a job's record is damaged: %w", err)
		}
	}
	return all, nil
}

// Get returns a job, or ErrNoJob.
func (r *Runner) Get(ctx context.Context, id string) (*Job, error) {
	found, err := r.read(ctx, id)
	if err != nil {
		return nil, err
	} else if found[0] == nil {
		return nil, ErrNoJob
	}
	return found[0], nil
}

// update applies edit to a job, and again if another change came between. edit
// reports whether it changed anything. result, unless nil, is kept if the job ends.
func (r *Runner) update(ctx context.Context, id string, result []byte, edit func(*Job) bool) (*Job, error) {
	for {
		old, err := r.Get(ctx, id)
		if err != nil {
			return nil, err
		}
		next := new(*old)
		if !edit(next) {
			return old, nil
		}
		c := transition(old, next)
		if result != nil && next.State.Ended() {
			c.Set = append(c.Set, Value{next.payloadKey(), result})
		}
		if err := r.store.Apply(ctx, c); !errors.Is(err, ErrChanged) {
			return next, err
		}
	}
}
