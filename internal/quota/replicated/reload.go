package replicated

import (
	"context"
	"time"
)

// reload takes a new replica from the log. If the log has lost something that
// this node had read, the node first offers it all that it knows.
func (l *Ledger) reload() error {
	ctx, cancel := context.WithTimeout(context.Background(), snapshotTimeout)
	defer cancel()
	r, cursor, err := l.load(ctx)
	if err != nil {
		return err
	}
	if !r.covers(l.replica, cursor.Epoch == l.cursor.Epoch) {
		if r, cursor, err = l.restore(ctx, r, cursor); err != nil {
			return err
		}
	}
	// The log may be new, and a node that has been idle may hold the only copy of the counts.
	l.node.noteChange(l.vendor)

	l.mu.Lock()
	defer l.mu.Unlock()
	r.configure(l.replica.rules)
	r.changes = changes{changed: true, lapsed: true}
	l.liftReservations()
	l.replica, l.cursor, l.heardAt = r, cursor, time.Time{}
	l.restoreReservations()
	return nil
}

// restore offers this node's snapshot to a log that lacks some of it, and returns
// what the log has then. If another node's snapshot is newer, that one stays, and
// whatever only this node knew is lost.
func (l *Ledger) restore(ctx context.Context, r *replica, cursor Cursor) (*replica, Cursor, error) {
	// A log that still has this node's last batch has lost no entries, so another node has replaced the snapshot.
	// If that soon happens again, each of the two knows something that the other lacks.
	// They would replace each other's snapshot for ever, so this node gives way.
	disputed := r.hasHeard(l.name, l.replica.nodes[l.name])
	if disputed && time.Since(l.disputedAt) < snapshotTimeout {
		return r, cursor, nil
	}
	for range maxReloads {
		l.logLostData = true
		s := l.snapshot()
		s.Restored = true
		stored, err := l.log.Restore(ctx, s.encode(), s.LastStamp, cursor.Epoch)
		if err != nil {
			return nil, Cursor{}, err
		}
		// The log may lose data again at any moment, so what comes back is checked again.
		if r, cursor, err = l.load(ctx); err != nil {
			return nil, Cursor{}, err
		}
		hasOwn, hasNewer := stored && r.snapshotStamp.Equal(s.LastStamp), r.snapshotStamp.After(s.LastStamp)
		if hasOwn || hasNewer || r.covers(l.replica, false) {
			if disputed {
				l.disputedAt = time.Now()
			}
			return r, cursor, nil
		}
	}
	return nil, Cursor{}, ErrDiverged
}

func (l *Ledger) snapshot() *snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.liftReservations()
	defer l.restoreReservations()
	return l.replica.snapshot()
}

// load makes a replica of the snapshot and of all the entries since. Calls go on meanwhile.
func (l *Ledger) load(ctx context.Context) (*replica, Cursor, error) {
	text, tail, err := l.log.Load(ctx)
	if err != nil {
		return nil, Cursor{}, err
	}
	l.mu.Lock()
	r := newReplica(l.salt, l.replica.rules)
	l.mu.Unlock()
	r.opensAt = tail.Born.Add(grace)
	if err := r.restore(text); err != nil {
		return nil, Cursor{}, err
	}
	for {
		if err := r.replay(tail.Entries); err != nil || !tail.More {
			return r, tail.End, err
		}
		limited, cancel := context.WithTimeout(ctx, RoundTripTimeout)
		tail, err = l.log.Read(limited, tail.End)
		cancel()
		if err != nil {
			return nil, Cursor{}, err
		}
	}
}

// replay plays entries into a replica for which no call waits yet.
func (r *replica) replay(entries []Entry) error {
	batches, err := decode(entries)
	for i, b := range batches {
		r.apply(entries[i].At, b, false)
		r.changes = changes{}
	}
	return err
}
