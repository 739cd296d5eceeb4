package replicated

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
)

func outputClaim(tokens int64) *call.Claim {
	return &call.Claim{Host: 2, Scope: 4, Calls: 1, Units: call.Amounts{"out": {Total: tokens, Output: tokens}}}
}

// openStream is a batch that leaves a stream open, with 600 of 1,000 tokens set aside for it.
func openStream() *batch {
	return &batch{Node: "a", Seq: 1, Steps: []step{
		{Do: claims, Grant: 1, Claim: outputClaim(600)},
		{Do: answers, Grant: 1, Verdict: &call.Verdict{Status: 200, Streams: true, Reports: []call.Report{
			{Name: "output", Counts: "out", Remaining: 1000, Reset: time.Hour},
			{Name: "requests", Remaining: 50, Reset: time.Hour},
		}}},
	}}
}

func replayed(t *testing.T, r *replica, b *batch) *replica {
	t.Helper()
	if err := r.replay([]Entry{{At: time.Unix(1e9, 0), Batch: encode(b)}}); err != nil {
		t.Fatal(err)
	}
	return r
}

func wantRoom(t *testing.T, m *quota.Memory, tokens int64) {
	t.Helper()
	fits, _ := m.Peek(outputClaim(tokens))
	tooMany, _ := m.Peek(outputClaim(tokens + 1))
	if fits != nil || tooMany == nil {
		t.Errorf("%d tokens meet the block %+v, and one more %+v; want room for just so many", tokens, fits, tooMany)
	}
}

func TestOpenStreamOutlivesLogAndSnapshot(t *testing.T) {
	first := replayed(t, newReplica("salt", quota.Rules{}), openStream())
	wantRoom(t, first.memory, 400)
	part := first.memory.EmptyPart(quota.Rules{Share: 0.5}, func() time.Time { return first.now })
	part.AddPartOf(first.memory, 0.5)
	wantRoom(t, part, 200)

	second := newReplica("salt", quota.Rules{})
	if err := second.restore(first.snapshot().encode()); err != nil {
		t.Fatal(err)
	}
	wantRoom(t, second.memory, 400)
	replayed(t, second, &batch{Node: "a", Seq: 2, Steps: []step{{Do: uses, Grant: 1, Units: outputClaim(50).Units}, {Do: ends, Grant: 1}}})
	wantRoom(t, second.memory, 950)
}

// The first release would take a quota of units to count calls, and hold its own calls to it.
func TestFirstReleaseSeesNoQuotaOfUnits(t *testing.T) {
	type named struct{ Name string }
	var entry struct {
		Steps []struct{ Verdict struct{ Reports []named } }
	}
	var state struct{ Records []struct{ Quotas []named } }
	if err := json.Unmarshal(encode(openStream()), &entry); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(replayed(t, newReplica("salt", quota.Rules{}), openStream()).snapshot().encode(), &state); err != nil {
		t.Fatal(err)
	}
	for _, got := range [][]named{entry.Steps[1].Verdict.Reports, state.Records[0].Quotas} {
		if !slices.Equal(got, []named{{"requests"}}) {
			t.Errorf("it reads the quotas %v, want only that of requests", got)
		}
	}
}
