// Package jobs keeps calls that outlive their requests, and runs them.
//
// A job is marked as running, durably, after its limits have been granted and
// before it is sent. So a crash can leave a job unknown, but never sends it twice.
package jobs

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

// State is where a job stands.
type State string

// The states. A job that leaves the first two has ended, and is deleted once its keep is over.
const (
	Waiting   State = "waiting"   // until a runner starts it, or it is cancelled or expires
	Running   State = "running"   // until its runner records the attempt, or is found dead
	Succeeded State = "succeeded" // answered below 400
	Failed    State = "failed"    // turned down, out of attempts, or impossible to send
	Cancelled State = "cancelled"
	Expired   State = "expired"
	Unknown   State = "unknown" // unsafe to repeat, and it may have been performed
)

// States lists them all.
var States = []State{Waiting, Running, Succeeded, Failed, Cancelled, Expired, Unknown}

// Ended reports whether a job in this state will never be sent again.
func (s State) Ended() bool { return s != Waiting && s != Running }

// Summary is what callers and operators see of a job. It holds no secret.
type Summary struct {
	ID        string     `json:"id"`
	Vendor    string     `json:"vendor"`
	Key       string     `json:"key"`
	Batch     string     `json:"batch"`
	State     State      `json:"state"`
	Attempts  int        `json:"attempts"`
	NextRun   *time.Time `json:"next_run"` // nil unless it is waiting
	Expires   time.Time  `json:"expires"`
	LastError string     `json:"last_error"`
	Status    int        `json:"status"`   // of the last answer, or zero
	Duration  float64    `json:"duration"` // of the last attempt, in seconds
}

// Job is a job's record. Its JSON form is stored.
type Job struct {
	Summary
	Order  int64         `json:"order"`            // of submission: Unix microseconds, made distinct
	Lane   string        `json:"lane"`             // the secret's mark, the vendor, and a hash of what it waits for
	Unique string        `json:"unique,omitempty"` // a hash of the vendor, the named caller and the key
	Digest string        `json:"digest,omitempty"` // of the method, URL and body, if it has a key
	Keep   time.Duration `json:"keep"`

	Owner      string    `json:"owner,omitempty"` // names the latest attempt
	Lease      time.Time `json:"lease,omitzero"`
	Idempotent bool      `json:"idempotent,omitempty"`
	Performed  bool      `json:"performed,omitempty"` // the vendor may have acted on some attempt
	Failures   int       `json:"failures,omitempty"`  // which unsent attempts add to as well
	Cancel     bool      `json:"cancel,omitempty"`    // it was cancelled while it ran
	Ended      time.Time `json:"ended,omitzero"`

	stored []byte // the record as it was read
}

// Request is a job's call, as its caller sent it. Its JSON form is stored, but for the body.
type Request struct {
	Method string `json:"method"`
	Origin string `json:"origin"` // by which the caller reached the proxy
	Prefix []byte `json:"prefix"` // of the raw path, that led to the vendor
	Target []byte `json:"target"` // the rest of it, and the query
	Header Header `json:"header"`
	Remote string `json:"remote"`
	// Vars and Placeholders are what the server knew of the request, and cannot work out again.
	Vars         map[string]string `json:"vars,omitempty"`
	Placeholders map[string]string `json:"placeholders,omitempty"`
	Body         []byte            `json:"-"`
}

// Result is the vendor's answer to a job. Its JSON form is stored, but for the body.
type Result struct {
	Status int    `json:"status"`
	Header Header `json:"header"`
	// Lost, unless empty, is why the body was not kept.
	Lost call.Reason `json:"lost,omitempty"`
	Body []byte      `json:"-"`
}

// Header holds values as bytes, because JSON would spoil those that are not UTF-8.
type Header map[string][][]byte

// NewHeader copies h.
func NewHeader(h http.Header) Header {
	kept := make(Header, len(h))
	for name, values := range h {
		for _, value := range values {
			kept[name] = append(kept[name], []byte(value))
		}
	}
	return kept
}

// HTTP is the reverse of NewHeader.
func (h Header) HTTP() http.Header {
	header := make(http.Header, len(h))
	for name, values := range h {
		for _, value := range values {
			header[name] = append(header[name], string(value))
		}
	}
	return header
}

// The beginnings of the names in a store. docs/state.md explains them.
const (
	recordKeys  = "j/"
	payloadKeys = "p/"
	uniqueKeys  = "k/"

	byLane  = "w/"
	byLease = "r/"
	byTimer = "t/"
	byBatch = "b/"
)

const (
	idLength    = 32
	stampLength = 16
	// shortID is how much of an id may be logged. Whoever has all of it may read the job.
	shortID = 8
)

// stamp sorts as its time does.
func stamp(t time.Time) string { return fmt.Sprintf("%016x", t.UnixMicro()) }

// split divides an index entry, each of which ends in a time and a job's id.
func split(entry string) (group string, at time.Time, id string) {
	group, id = entry[:len(entry)-idLength-stampLength], entry[len(entry)-idLength:]
	micros, _ := strconv.ParseInt(entry[len(group):][:stampLength], 16, 64)
	return group, time.UnixMicro(micros), id
}

// past returns a name above all that begin with prefix.
func past(prefix string) string { return prefix + "~" }

func batchGroup(name string) string  { return byBatch + hex.EncodeToString([]byte(name)) + "/" }
func vendorGroup(name string) string { return "v/" + name + "/" }

func (j *Job) payloadKey() string { return payloadKeys + stamp(time.UnixMicro(j.Order)) + j.ID }

// entries are the job's places in the index.
func (j *Job) entries() []string {
	entries := []string{batchGroup(j.Batch) + stamp(time.UnixMicro(j.Order)) + j.ID}
	switch j.State {
	case Waiting:
		return append(entries, byLane+j.Lane+"/"+stamp(*j.NextRun)+j.ID, byTimer+stamp(j.Expires)+j.ID)
	case Running:
		return append(entries, byLease+stamp(j.Lease)+j.ID)
	default:
		return append(entries, byTimer+stamp(j.Ended.Add(j.Keep))+j.ID)
	}
}

// counters are those that count the job.
func (j *Job) counters() []string {
	counters := []string{vendorGroup(j.Vendor) + string(j.State), batchGroup(j.Batch) + string(j.State)}
	if !j.State.Ended() {
		counters = append(counters, unfinished(j.Vendor))
	}
	return counters
}

func unfinished(vendor string) string { return vendorGroup(vendor) + "unfinished" }

func (j *Job) end(now time.Time, state State) { j.State, j.NextRun, j.Ended = state, nil, now }

// again makes the job wait for another attempt, unless it has been cancelled.
func (j *Job) again(now time.Time, delay time.Duration) {
	if j.State, j.NextRun = Waiting, new(now.Add(delay)); j.Cancel {
		j.end(now, Cancelled)
	}
}
