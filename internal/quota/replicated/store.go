package replicated

import (
	"context"
	"errors"
	"time"
)

// Store is what the nodes share: a log for each vendor, and news of which logs have changed.
type Store interface {
	Log(vendor string) Log
	// Beat tells the other nodes which logs this one has changed, and returns the news.
	Beat(ctx context.Context, b Beat) (News, error)
	// Report is told how each exchange about a vendor ended, or each beat if the name is empty.
	Report(vendor string, err error)
}

// Beat is one node's heartbeat.
type Beat struct {
	Node string
	// Count is the number of this node's beats that the store has answered since it last lost some.
	Count int64
	// Version is that of the last news.
	Version int64
	Changed []string // vendors
}

// News answers a Beat.
type News struct {
	Version int64
	Changed []string // vendors, since the beat's Version
	// Lost says that the store has forgotten some of the node's beats, so any log may have lost entries.
	Lost bool
}

// Log is one vendor's snapshot, and the entries since. Its stamps never go
// backwards. It returns entries a page at a time.
type Log interface {
	// Load returns the snapshot, which may be empty, and the first page of the entries that it may lack.
	Load(ctx context.Context) (snapshot []byte, _ Tail, _ error)
	// Read returns the page after the cursor. If the cursor is not in this log, it returns ErrDiverged.
	Read(ctx context.Context, after Cursor) (Tail, error)
	// Append is Read, and adds an entry if the page reaches the end of the log.
	// The tail then ends after that entry, but does not include it.
	Append(ctx context.Context, after Cursor, entry []byte) (Tail, error)
	// Compact replaces the snapshot with one of all up to the cursor, and drops old entries.
	Compact(ctx context.Context, snapshot []byte, upTo Cursor) error
	// Restore replaces a snapshot that has an earlier stamp. Every cursor then diverges.
	// Of two snapshots with the same stamp, either may know more. So such a one is
	// replaced only by a node that has read it: seenEpoch must be the log's epoch.
	Restore(ctx context.Context, snapshot []byte, stamp time.Time, seenEpoch string) (stored bool, _ error)
}

var (
	// ErrDiverged says that a log no longer holds what a node has read from it.
	ErrDiverged = errors.New("the log has lost entries, or was restored")
	// ErrDamaged says that a log holds something that no node could have written.
	ErrDamaged = errors.New("the stored counts are damaged")
)

// Cursor is a place in a log.
type Cursor struct {
	Epoch string    // changes when the log is made or restored
	Next  int64     // the number of entries before it
	At    time.Time // the stamp of the last of those
}

// Tail is a page of a log.
type Tail struct {
	Entries []Entry
	End     Cursor
	More    bool      // the log goes on after End
	Born    time.Time // when the log was made
	// Overgrown asks this node, and for a while no other, to compact the log.
	Overgrown bool
}

// Entry is one batch in a log.
type Entry struct {
	At    time.Time
	Batch []byte
}
