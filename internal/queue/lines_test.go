package queue_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/outpace-proxy/outpace/internal/call"
)

// mill drives a queue as a gate does, against two limits that each gain one
// unit every so many ticks. Each granted call is replaced by one like it.
type mill struct {
	*room
	every, units [2]int
	refused      [2]*call.Call
	grants       []*call.Call
}

func (m *mill) run(t rapid.TB, grants int) {
	for tick := 1; len(m.grants) < grants; tick++ {
		for key, every := range m.every {
			if tick%every == 0 {
				m.units[key], m.refused[key] = 1, nil
			}
		}
		for steps := 0; m.step(0) || m.step(1); steps++ {
			if steps > 1000 {
				t.Fatalf("at paces %v the lanes never come to rest", m.every)
			}
		}
	}
}

// step moves the head of one line on, and reports whether there was one to move.
func (m *mill) step(key call.Key) bool {
	c := m.Head(limitOf(key))
	if c == nil || c == m.refused[key] {
		return false
	}
	m.refused[key] = nil
	if _, moved := m.Pass(c); moved {
		return true
	}
	if i := slices.IndexFunc(c.Charges, func(ch call.Charge) bool { return m.units[ch.Key] == 0 }); i >= 0 {
		on := c.Charges[i].Key
		if m.Park(c, limitOf(on)); on == key {
			m.refused[key] = c
		}
		return true
	}
	var keys []call.Key
	for _, charge := range c.Charges {
		m.units[charge.Key]--
		keys = append(keys, charge.Key)
	}
	m.Remove(c, true)
	m.grants = append(m.grants, c)
	m.wait(c.Priority, c.Caller, 1, keys...)
	return true
}

var paces = [][2]int{{1, 1}, {2, 3}, {3, 2}, {1, 5}, {5, 1}, {5, 7}}

func TestPrioritiesKeepTheirSharesUnderTwoLimits(t *testing.T) {
	all := []call.Priority{call.High, call.Normal, call.Background}
	for _, every := range paces {
		m := mill{room: newRoom(), every: every}
		for _, p := range slices.Repeat(all, 2) {
			m.wait(p, "a", 1, 0, 1)
		}
		m.run(t, 420)
		var grants []call.Priority
		var got [3]int
		for _, c := range m.grants {
			grants = append(grants, c.Priority)
			got[c.Priority]++
		}
		if unfairness(grants, all) > 2*fair {
			t.Errorf("at paces %v the grants went %v", every, got)
		}
	}
}

func TestCallersKeepTheirTurnsUnderTwoLimits(t *testing.T) {
	for _, every := range paces {
		m := mill{room: newRoom(), every: every}
		for _, name := range "abcabc" {
			m.wait(call.Normal, string(name), 1, 0, 1)
		}
		m.run(t, 300)
		got := make(map[string]int)
		for _, c := range m.grants {
			got[c.Caller]++
		}
		if min(got["a"], got["b"], got["c"]) < 100-fair {
			t.Errorf("at paces %v the grants went %v", every, got)
		}
	}
}

func TestPrioritiesShareALimitThoughOneHasASecond(t *testing.T) {
	both := []call.Priority{call.High, call.Normal}
	for _, double := range both {
		m := mill{room: newRoom(), every: [2]int{3, 1}}
		for _, p := range slices.Repeat(both, 2) {
			if p == double {
				m.wait(p, "a", 1, 1, 0)
			} else {
				m.wait(p, "a", 1, 0)
			}
		}
		m.run(t, 200)
		var grants []call.Priority
		var got [3]int
		for _, c := range m.grants {
			grants = append(grants, c.Priority)
			got[c.Priority]++
		}
		if unfairness(grants, both) > 2*fair {
			t.Errorf("with %v under two limits the grants went %v", double, got)
		}
	}
}
