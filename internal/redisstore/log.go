package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outpace-proxy/outpace/internal/quota/replicated"
)

// logFormat is the FORMAT of log.lua.
const logFormat = 1

var (
	//go:embed log.lua
	logSource string
	logScript = redis.NewScript(logSource)
)

// vendorLog is a replicated.Log.
type vendorLog struct {
	store *Store
	keys  []string // the head and the list
}

func (s *Store) vendorLog(vendor string) *vendorLog {
	base := s.keyPrefix(vendor)
	return &vendorLog{s, []string{base + "head", base + "log"}}
}

// slowestLink is the bytes a second at which a snapshot must move, or else the store counts as down.
const slowestLink = 500_000

// timeToMove gives a command time for a snapshot of this size.
func timeToMove(ctx context.Context, size int) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, replicated.RoundTripTimeout+time.Duration(size)*time.Second/slowestLink)
}

// Load asks for the snapshot's size first, so that a frozen store is soon told from a slow link.
func (l *vendorLog) Load(ctx context.Context) ([]byte, replicated.Tail, error) {
	quick, cancel := timeToMove(ctx, 0)
	defer cancel()
	size, err := l.store.client.HGet(quick, l.keys[0], "size").Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, replicated.Tail{}, l.explain(err)
	}
	ctx, cancel = timeToMove(ctx, int(integer(size)))
	defer cancel()
	tail, snapshot, err := l.run(ctx, "load", replicated.Cursor{Epoch: rand.Text()})
	return []byte(snapshot), tail, err
}

func (l *vendorLog) Read(ctx context.Context, after replicated.Cursor) (replicated.Tail, error) {
	tail, _, err := l.run(ctx, "read", after)
	return tail, err
}

func (l *vendorLog) Append(ctx context.Context, after replicated.Cursor, entry []byte) (replicated.Tail, error) {
	tail, note, err := l.run(ctx, "append", after, entry)
	tail.Overgrown = note != ""
	return tail, err
}

// Compact keeps the snapshot out of the script's arguments: Redis copies and hashes
// those, and answers nobody meanwhile. In one transaction, the script deletes the
// old snapshot if it accepts the new one, and HSETNX stores that only if it did.
func (l *vendorLog) Compact(ctx context.Context, snapshot []byte, upTo replicated.Cursor) error {
	ctx, cancel := timeToMove(ctx, len(snapshot))
	defer cancel()
	if !l.allowsTransactions(ctx) {
		_, _, err := l.run(ctx, "compact", upTo, snapshot)
		return err
	}
	_, err := l.store.client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		logScript.Eval(ctx, tx, l.keys, "compact", l.store.now(), upTo.Epoch, upTo.Next, upTo.At.UnixMicro(), "", len(snapshot))
		tx.HSetNX(ctx, l.keys[0], "snapshot", snapshot)
		return nil
	})
	return err
}

// allowsTransactions reports whether the server lets this user run Compact's
// transaction. It tries the same commands, in a form that changes nothing.
func (l *vendorLog) allowsTransactions(ctx context.Context) bool {
	_, err := l.store.client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.Eval(ctx, "return 0", l.keys)
		tx.HSetNX(ctx, l.keys[0], "snapshot", "")
		return nil
	})
	return err == nil
}

func (l *vendorLog) Restore(ctx context.Context, snapshot []byte, at time.Time, seenEpoch string) (stored bool, _ error) {
	ctx, cancel := timeToMove(ctx, len(snapshot))
	defer cancel()
	_, _, err := l.run(ctx, "restore", replicated.Cursor{Epoch: rand.Text(), At: at}, snapshot, seenEpoch)
	if errors.Is(err, replicated.ErrDiverged) {
		return false, nil
	}
	return err == nil, err
}

// run returns the reply's page, if it has one, and its note.
func (l *vendorLog) run(ctx context.Context, op string, c replicated.Cursor, data ...any) (tail replicated.Tail, note string, _ error) {
	args := append([]any{op, l.store.now(), c.Epoch, c.Next, c.At.UnixMicro()}, data...)
	reply, err := logScript.Run(ctx, l.store.client, l.keys, args...).Slice()
	if redis.HasErrorPrefix(err, "DIVERGED") {
		return tail, "", replicated.ErrDiverged
	}
	if err != nil || len(reply) == 0 {
		return tail, "", l.explain(err)
	}
	fields := texts(reply[:7])
	tail.End = replicated.Cursor{Epoch: fields[0], Next: integer(fields[1]), At: time.UnixMicro(integer(fields[2]))}
	tail.Born, tail.More = time.UnixMicro(integer(fields[3])), fields[5] != ""
	for _, entry := range texts(reply[7].([]any)) {
		stamp, batch, _ := strings.Cut(entry, " ")
		// A stamp from the future would end every window.
		if integer(stamp) <= 0 || integer(stamp) > integer(fields[6]) {
			return tail, "", fmt.Errorf("%w: an entry has no stamp, or one after the log's last", replicated.ErrDamaged)
		}
		tail.Entries = append(tail.Entries, replicated.Entry{At: time.UnixMicro(integer(stamp)), Batch: []byte(batch)})
	}
	return tail, fields[4], nil
}

func (l *vendorLog) explain(err error) error {
	if err != nil && (redis.HasErrorPrefix(err, "DAMAGED") || strings.Contains(err.Error(), "WRONGTYPE")) {
		return fmt.Errorf("%w: %w", replicated.ErrDamaged, err)
	}
	return explainNewerFormat(err, l.keys[0], logFormat)
}

// texts and integer read what our own scripts have written.
func texts(values []any) []string {
	all := make([]string, len(values))
	for i, value := range values {
		all[i], _ = value.(string)
	}
	return all
}

func integer(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
