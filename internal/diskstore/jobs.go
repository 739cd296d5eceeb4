package diskstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/outpace-proxy/outpace/internal/jobs"
)

// jobsFormat is the newest format of jobs.db that this release reads, and the one it writes.
const jobsFormat = 1

// maxCommit bounds the changes in one commit.
const maxCommit = 1000

var (
	metaBucket  = []byte("meta")
	valueBucket = []byte("values")
	indexBucket = []byte("index")
	countBucket = []byte("counts")
	formatKey   = []byte("format")
)

// jobStore is a jobs.Store in bbolt. The changes that arrive during one commit
// share the next. bbolt's own Batch would make each wait for a timer instead.
type jobStore struct {
	db      *bbolt.DB
	health  health
	changes chan *pending
	closed  chan struct{}
	writer  sync.WaitGroup
	down    bool // only the writer uses it
}

type pending struct {
	*jobs.Change
	refusal error
	done    chan error
}

const jobsFile = "jobs.db"

// HasJobs reports whether jobs have ever been opened in a folder.
func HasJobs(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, jobsFile))
	return err == nil
}

// Jobs opens the folder's jobs. It is called once, and is not safe for concurrent use.
func (s *Store) Jobs() (jobs.Store, error) {
	path := filepath.Join(s.dir, jobsFile)
	if err := checkJobs(path); err != nil {
		return nil, err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
	if err != nil {
		return nil, unwritable(err)
	}
	if err := db.Update(prepareJobs); err != nil {
		return nil, errors.Join(unwritable(err), db.Close())
	}
	syncFolder(s.dir)
	s.jobs = &jobStore{db: db, health: health{s, s.log.With(zap.String("file", jobsFile))}, changes: make(chan *pending), closed: make(chan struct{})}
	s.jobs.writer.Go(s.jobs.write)
	return s.jobs, nil
}

// checkJobs reads a file's format, and writes nothing.
func checkJobs(path string) error {
	const advice = "restore it from a backup, or move it away to give up its jobs"
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil // opening it says what is wrong, if anything is
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return fmt.Errorf("%s cannot be read (%w): %s", path, err, advice)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() { // reading past its end would crash
			return fmt.Errorf("%s is cut short: %s", path, advice)
		}
		if meta := tx.Bucket(metaBucket); meta != nil && number(meta.Get(formatKey)) > jobsFormat {
			return newer(path, int(number(meta.Get(formatKey))), jobsFormat)
		}
		return nil
	})
}

func prepareJobs(tx *bbolt.Tx) error {
	for _, name := range [][]byte{metaBucket, valueBucket, indexBucket, countBucket} {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(jobsFormat)))
}

// number is zero for no value.
func number(text []byte) int64 {
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}

func (s *jobStore) Now() time.Time { return time.Now() }
func (s *jobStore) Shared() bool   { return false }

func (s *jobStore) Get(_ context.Context, keys ...string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	return values, s.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket(valueBucket)
		for i, key := range keys {
			values[i] = bytes.Clone(bucket.Get([]byte(key)))
		}
		return nil
	})
}

func (s *jobStore) Scan(_ context.Context, after, before string, most int) (names []string, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		c := tx.Bucket(indexBucket).Cursor()
		for name, _ := c.Seek([]byte(after + "\x00")); name != nil && string(name) < before && len(names) < most; name, _ = c.Next() {
			names = append(names, string(name))
		}
		return nil
	})
	return names, err
}

func (s *jobStore) Last(_ context.Context, before string) (last string, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		c := tx.Bucket(indexBucket).Cursor()
		back := c.Prev
		if next, _ := c.Seek([]byte(before)); next == nil {
			back = c.Last
		}
		name, _ := back()
		last = string(name)
		return nil
	})
	return last, err
}

func (s *jobStore) Counts(_ context.Context, names ...string) ([]int64, error) {
	counts := make([]int64, len(names))
	return counts, s.db.View(func(tx *bbolt.Tx) error {
		for i, name := range names {
			counts[i] = number(tx.Bucket(countBucket).Get([]byte(name)))
		}
		return nil
	})
}

// Apply waits for a commit that has begun even if ctx ends, so it is never unsure.
func (s *jobStore) Apply(ctx context.Context, c *jobs.Change) error {
	p := &pending{Change: c, done: make(chan error, 1)}
	select {
	case s.changes <- p:
		return <-p.done
	case <-s.closed:
		return os.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *jobStore) write() {
	for {
		var again <-chan time.Time
		if s.down {
			again = time.After(5 * time.Second) // to notice that there is room, though no job comes
		}
		select {
		case <-again:
			s.commit(nil)
		case first := <-s.changes:
			s.commit(s.gather(first))
		case <-s.closed:
			return
		}
	}
}

func (s *jobStore) gather(group ...*pending) []*pending {
	for len(group) < maxCommit {
		select {
		case p := <-s.changes:
			group = append(group, p)
		default:
			return group
		}
	}
	return group
}

func (s *jobStore) commit(group []*pending) {
	err := s.db.Update(func(tx *bbolt.Tx) error {
		for _, p := range group {
			if p.refusal = refusal(tx, p.Change); p.refusal != nil {
				continue
			}
			if err := apply(tx, p.Change); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil && !s.down {
		s.health.down(err)
	} else if err == nil && s.down {
		s.health.up()
	}
	s.down = err != nil
	for _, p := range group {
		p.done <- cmp.Or(err, p.refusal)
	}
}

func refusal(tx *bbolt.Tx, c *jobs.Change) error {
	for _, v := range c.Expect {
		if !bytes.Equal(tx.Bucket(valueBucket).Get([]byte(v.Key)), v.Data) {
			return jobs.ErrChanged
		}
	}
	for _, count := range c.Count {
		if count.Max > 0 && number(tx.Bucket(countBucket).Get([]byte(count.Name)))+count.By > count.Max {
			return jobs.ErrFull
		}
	}
	return nil
}

func apply(tx *bbolt.Tx, c *jobs.Change) (err error) {
	values, index, counts := tx.Bucket(valueBucket), tx.Bucket(indexBucket), tx.Bucket(countBucket)
	index.FillPercent = 0.9 // most of its names are added in order
	set := func(b *bbolt.Bucket, key string, data []byte) {
		if data == nil {
			err = errors.Join(err, b.Delete([]byte(key)))
		} else {
			err = errors.Join(err, b.Put([]byte(key), data))
		}
	}
	for _, v := range c.Set {
		set(values, v.Key, v.Data)
	}
	for _, name := range c.Remove {
		set(index, name, nil)
	}
	for _, name := range c.Add {
		set(index, name, []byte{})
	}
	for _, count := range c.Count {
		var text []byte
		if n := number(counts.Get([]byte(count.Name))) + count.By; n != 0 {
			text = strconv.AppendInt(nil, n, 10)
		}
		set(counts, count.Name, text)
	}
	return err
}

func (s *jobStore) close() error {
	close(s.closed)
	s.writer.Wait()
	return s.db.Close()
}
