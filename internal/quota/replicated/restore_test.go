package replicated_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

func TestNodesRestoreAStore(t *testing.T) {
	bubble(t, "that is empty, with a dead node's spending too", func(t *testing.T) {
		s, n := cluster(t, 3, limited(0, 0, "20/h"))
		for i, calls := range []int{5, 4, 3} {
			n[i].send(t, calls)
		}
		n[0].set(cut)
		s.Revert(content{})
		n[1].wantRoom(t, 0, call.StoreDown)
		time.Sleep(recovery)
		join(t, s, 0, limited(0, 0, "20/h")).wantRoom(t, 8, call.Rate)
	})
	bubble(t, "that is hours behind", func(t *testing.T) {
		s, n := cluster(t, 2, limited(0, 0, "20/day"))
		s.CompactEvery(1000)
		n[0].send(t, 5)
		time.Sleep(20 * time.Minute)
		old := s.Backup()
		n[1].send(t, 4)
		time.Sleep(2 * time.Hour)
		s.Revert(old)
		time.Sleep(recovery)
		n[0].wantRoom(t, 11, call.Rate)
	})
	bubble(t, "whose reply to a claim was lost", func(t *testing.T) {
		_, n := cluster(t, 2, limited(1, 0, "2/h"))
		n[0].set(deaf)
		n[0].wantRoom(t, 0, call.StoreDown)
		time.Sleep(5 * heartbeat)
		n[0].set(none)
		time.Sleep(recovery)
		n[1].wantRoom(t, 2, call.Rate)
	})
}

// Entries have the same stamp for as long as the store's clock is behind the log's last one.
func TestOfTwoSnapshotsWithOneStampTheFullerStays(t *testing.T) {
	// Both nodes find the store empty. The delay decides at which step of the other's restore the poorer snapshot comes.
	for _, delay := range []time.Duration{15 * time.Millisecond, 21 * time.Millisecond, 25 * time.Millisecond, 33 * time.Millisecond} {
		bubble(t, delay.String(), func(t *testing.T) {
			s, n := cluster(t, 2, limited(0, 0, "20/h"))
			n[0].send(t, 5)
			synctest.Wait()
			n[1].send(t, 4)
			synctest.Wait()
			s.Revert(content{})
			n[0].link.SetDelay(delay)
			n[1].link.SetDelay(20 * time.Millisecond)
			for _, each := range n {
				go each.try()
			}
			time.Sleep(2 * recovery)
			n[0].wantRoom(t, 11, call.Rate)
		})
	}
}

func TestNodesThatEachKnowWhatTheOtherLacksComeToRest(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		rules := limited(0, 0, "20/h")
		s, n := cluster(t, 2, rules)
		// While the other is cut off, a node hears the last calls of a third. Then the store loses them.
		witness := func(hearing, other node, calls int) {
			other.set(cut)
			reconnect(hearing)
			dying := join(t, s, 0, rules)
			time.Sleep(recovery)
			dying.send(t, calls)
			time.Sleep(3 * heartbeat)
			dying.set(cut)
			hearing.set(cut)
			s.Revert(content{})
		}
		witness(n[0], n[1], 3)
		witness(n[1], n[0], 3)
		n[0].set(none)
		time.Sleep(2*heartbeat + heartbeat/2)
		n[1].set(none)
		time.Sleep(10 * time.Second)
		// Snapshots cannot be merged, so the calls of one of the two that died are forgotten.
		n[0].wantRoom(t, 17, call.Rate)
	})
}

func TestARestoreEndsThoughItsEntriesForgetANodeLongGone(t *testing.T) {
	bubble(t, "whose leaving the restoring node had missed", func(t *testing.T) {
		rules := limited(0, 0, "20/day")
		s, n := cluster(t, 2, rules)
		n[1].send(t, 2)
		time.Sleep(time.Millisecond)
		n[0].send(t, 3)
		time.Sleep(time.Millisecond)
		n[0].set(cut)
		s.Revert(content{})
		n[1].Close()
		time.Sleep(time.Hour + 2*time.Second)
		brief := join(t, s, 0, rules)
		time.Sleep(time.Second)
		brief.Close()
		reconnect(n[0])
		n[0].wantRoom(t, 15, call.Rate)
	})
	bubble(t, "that left before the loss", func(t *testing.T) {
		s, n := cluster(t, 3, limited(0, 0, "20/day"))
		n[2].send(t, 2)
		n[2].Close()
		time.Sleep(time.Hour - 5*time.Second)
		for i, calls := range []int{3, 4} {
			n[i].send(t, calls)
			time.Sleep(time.Millisecond)
			n[i].set(cut)
		}
		s.Revert(content{})
		time.Sleep(10 * time.Second)
		n[0].set(none)
		time.Sleep(time.Second)
		reconnect(n[1])
		n[1].wantRoom(t, 11, call.Rate)
	})
}
