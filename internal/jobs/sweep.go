package jobs

import "time"

// scanSize is how many index entries are read at once.
const scanSize = 100

// sweep is one pass through the lanes.
type sweep struct {
	*dispatcher
	next     time.Time         // when the next pass is needed
	scanning time.Duration     // how long this one has spent reading the index
	firsts   map[string]string // the first entry of each lane that has a worker
	failed   bool              // it could not read all of the index
}

// visitLanes visits the lanes whose jobs were stored under the secret with this mark.
func (s *sweep) visitLanes(mark string) {
	prefix := byLane + mark + "/" + s.name + "/"
	for after := prefix; s.ctx.Err() == nil; {
		start := time.Now()
		entries, err := s.runner.store.Scan(s.ctx, after, endOf(prefix), scanSize)
		s.failed = s.failed || err != nil // The store logs its errors.
		s.scanning += time.Since(start)
		for _, entry := range entries {
			if entry > after {
				after = endOf(s.visit(entry))
			}
		}
		if len(entries) < scanSize {
			return
		}
	}
}

// visit starts a worker for the lane that has this first entry, if it needs one.
func (s *sweep) visit(first string) (lane string) {
	lane, due, _ := parseEntry(first)
	s.mu.Lock()
	active, restEnds := s.active[lane] != nil, s.restingUntil[lane]
	s.mu.Unlock()
	if restEnds.After(due) {
		due = restEnds
	}
	switch {
	case active:
		s.firsts[lane] = first
	case due.After(s.runner.now()):
		if due.Before(s.next) {
			s.next = due
		}
	default:
		s.firsts[lane] = first
		s.startWorker(lane, first)
	}
	return lane
}

// tellWorkers signals the workers whose lanes have another first entry, or none. Each
// hears of that at most once in pollEvery, because a fast lane's first entry always changes.
func (s *sweep) tellWorkers() {
	if s.failed {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for lane, a := range s.active {
		if first := s.firsts[lane]; first != a.first && time.Since(a.toldAt) >= pollEvery {
			a.first, a.toldAt = first, time.Now()
			signal(a.changed)
		}
	}
}
