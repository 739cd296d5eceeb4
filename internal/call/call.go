// Package call holds the words that the other packages share: what a call
// asks for, what an answer says, and why a call is refused.
package call

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outpace-proxy/outpace/internal/suggest"
)

// Call describes one call to a vendor, with no text in it that is secret.
type Call struct {
	Claim
	Priority Priority
	Caller   string
	// ConfigHash identifies the matchers, keys and costs that described the call.
	// After a reload that changes them, a waiting call is described again.
	ConfigHash string
	// Seq is the call's order of arrival. The gate sets it once, so that a
	// retry keeps its place.
	Seq uint64
	// Job says that no caller waits for the call, so it takes no place in the queue.
	Job bool
}

// SetUnits gives the call its estimates, which may be nil. Its priority must be known.
func (c *Call) SetUnits(units Amounts) {
	c.Units = units
	c.Yields = units != nil && c.Priority == Background
	c.Urgent = units != nil && c.Priority == High
}

// Lane is the same for calls that differ in nothing but cost.
func (c *Call) Lane() string {
	id := strconv.AppendBool([]byte{byte(c.Priority), byte(len(c.Charges))}, c.Job)
	for r := range c.Resources() {
		id = binary.BigEndian.AppendUint64(id, uint64(r.Key))
	}
	return string(append(id, c.Caller...))
}

// Claim is all that one attempt takes, together or not at all. Its JSON form is stored.
type Claim struct {
	Host    Key      `json:"host"`  // shares a breaker, and pauses of the whole vendor
	Scope   Key      `json:"scope"` // shares pauses and reported quota
	Charges []Charge `json:"charges"`
	// Credential shares the pauses of one credential, whatever the scope. Calls without a
	// credential share one too. It is zero unless the vendor's dialect can ask for such a pause.
	Credential Key `json:"credential,omitempty"`
	// Calls and Cost count against reported quota. Calls is above 1 only in a
	// forecast, whose claim includes the calls ahead.
	Calls int64 `json:"calls"`
	Cost  int64 `json:"cost"`
	// Units are estimates. A reported quota whose formula is not among them never holds the call.
	Units Amounts `json:"units,omitempty"`
	// CostInAnswer says that a reported quota may count a cost that only the answer tells.
	CostInAnswer bool `json:"cost_in_answer,omitempty"`
	// ReservedFraction is the part of each reported quota that the call must leave to others.
	ReservedFraction float64 `json:"spare,omitempty"`
	// Yields says that the call leaves room in each quota of units for the calls that
	// do not, as long as there are any. It is set for background calls.
	Yields bool `json:"yields,omitempty"`
	// Urgent says that the call does not stand behind others that have long to wait
	// for a quota of units. It is set for calls of high priority.
	Urgent bool `json:"urgent,omitempty"`
	// IgnoreReportedQuota says that reported quota does not hold the call, even if some is known.
	IgnoreReportedQuota bool `json:"heedless,omitempty"`
	// InLine says that the call has had to wait, so other nodes should leave it a turn.
	InLine bool `json:"-"`
	// OnlyCharges has a forecast leave out pauses and reported quota.
	OnlyCharges bool `json:"-"`
	// Imagined says that an operator only asks about the call, so no room is kept for its like.
	Imagined bool `json:"-"`
	// Saved and SavedUnits are what the call must leave of its scope's reported quota.
	Saved      SavedRoom `json:"-"`
	SavedUnits Amounts   `json:"-"`
}

// Charge is a claim's part in one limit.
type Charge struct {
	Limit string `json:"limit,omitempty"` // empty for the vendor's own
	Key   Key    `json:"key"`             // differs between limits, even for the same text
	Cost  int64  `json:"cost"`
	Slots int    `json:"slots,omitempty"` // if not zero, a concurrency cap below the limit's own
	// Saved is what the call must leave of the limit.
	Saved SavedRoom `json:"-"`
}

// SavedRoom is set aside for calls whose turn has come in one limit, and which
// still wait for another. It counts as if those calls had been granted.
type SavedRoom struct {
	Calls, Cost int64
	// NeededIn is the expected time until one of those calls can go. Nothing is set
	// aside in a rate or a reported quota that gets the room back sooner than that.
	NeededIn time.Duration
}

// MaxCost bounds a cost and a rate's count, so that sums of them are exact in
// a float64 too.
const MaxCost = 1e12

// ParseAmount reads a finite number, zero or more.
func ParseAmount(text string) (float64, error) {
	amount, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || !(amount >= 0) || math.IsInf(amount, 0) {
		return 0, errNotACost
	}
	return math.Abs(amount), nil // without the sign of -0
}

// RoundCost rounds an amount up. One above MaxCost fits no rate.
func RoundCost(amount float64) int64 {
	const noise = 1e-15 // 1.1 * 100 is a little over 110, and must not become 111
	return int64(min(math.Ceil(amount*(1-noise)), MaxCost+1))
}

var errNotACost = errors.New("must be a number, zero or more")

// Resource is something for which calls wait in line.
type Resource struct {
	Kind ResourceKind `json:"kind"`
	Key  Key          `json:"key"`
}

// ResourceKind tells apart the roles of one key.
type ResourceKind uint8

// The kinds of resource. Their numbers are stored.
const (
	OfLimit ResourceKind = iota // the rates and slots of one limit and key
	OfScope
	OfHost
	OfUnreserved // a scope's reported quota, less what must be spared
	OfLoad       // this host, which holds background calls while it is busy
	OfUnits      // a scope's quotas of units, for the calls that urgent ones may pass
	OfCredential // the pauses of all scopes of one credential
)

// Resources yields everything that can hold the claim up.
func (c *Claim) Resources() iter.Seq[Resource] {
	return func(yield func(Resource) bool) {
		if !yield(Resource{OfHost, c.Host}) {
			return
		}
		if c.Credential != 0 && !yield(Resource{OfCredential, c.Credential}) {
			return
		}
		if !yield(Resource{OfScope, c.Scope}) {
			return
		}
		if c.MayBePassed() && !yield(Resource{OfUnits, c.Scope}) {
			return
		}
		if c.LeavesRoom() && !yield(Resource{OfUnreserved, c.Scope}) {
			return
		}
		for _, charge := range c.Charges {
			if !yield(Resource{OfLimit, charge.Key}) {
				return
			}
		}
	}
}

// PausedBy returns what the verdict pauses, if it pauses anything.
func (c *Claim) PausedBy(v *Verdict) Resource {
	switch {
	case v.PauseAll:
		return Resource{OfHost, c.Host}
	case v.PauseCredential && c.Credential != 0:
		return Resource{OfCredential, c.Credential}
	}
	return Resource{OfScope, c.Scope}
}

// MayBePassed reports whether urgent calls go first while the claim has long to wait for a quota of units.
func (c *Claim) MayBePassed() bool { return len(c.Units) > 0 && !c.Urgent }

// IsEstimated reports whether it takes an answer to tell how much of a reported quota the claim uses.
func (c *Claim) IsEstimated() bool { return len(c.Units) > 0 || c.CostInAnswer }

// LeavesRoom reports whether the claim may take only part of a reported quota.
func (c *Claim) LeavesRoom() bool { return c.ReservedFraction > 0 || c.Yields }

// Needs reports whether the resource can hold the claim up.
func (c *Claim) Needs(resource Resource) bool {
	for r := range c.Resources() {
		if r == resource {
			return true
		}
	}
	return false
}

// ChargeFor returns the charge with this key, which the claim must have.
func (c *Claim) ChargeFor(key Key) Charge {
	return c.Charges[slices.IndexFunc(c.Charges, func(charge Charge) bool { return charge.Key == key })]
}

// CostIn is what the claim takes of one of its limits, or of its scope's reported quota.
func (c *Claim) CostIn(resource Resource) int64 {
	if resource.Kind == OfLimit {
		return c.ChargeFor(resource.Key).Cost
	}
	return c.Cost
}

// Priority says which calls go first.
type Priority uint8

// The priorities, highest first.
const (
	High Priority = iota
	Normal
	Background
)

var priorityNames = [...]string{"high", "normal", "background"}

func (p Priority) String() string { return priorityNames[p] }

// ParsePriority reads a priority's name in any letter case.
func ParsePriority(text string) (Priority, error) {
	for p, name := range priorityNames {
		if strings.EqualFold(strings.TrimSpace(text), name) {
			return Priority(p), nil
		}
	}
	return Normal, fmt.Errorf("must be one of %s%s", strings.Join(priorityNames[:], ", "), suggest.Hint(text, priorityNames[:]...))
}
