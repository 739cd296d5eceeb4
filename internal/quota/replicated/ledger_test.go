package replicated_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/quota"
	"github.com/outpace-proxy/outpace/internal/quota/quotatest"
)

// recovery is long enough for every node to be back after a fault.
const recovery = heartbeat + grace + time.Millisecond

func bubble(t *testing.T, name string, run func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, run) })
}

func TestLedger(t *testing.T) {
	quotatest.Run(t, func(t *testing.T) (quota.Ledger, func(time.Duration)) {
		_, nodes := cluster(t, 1, quota.Rules{})
		return nodes[0], time.Sleep
	}, synctest.Test)
}

func TestNodesShare(t *testing.T) {
	bubble(t, "a rate", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0, "5/h"))
		n[0].send(t, 3)
		n[1].wantRoom(t, 2, call.Rate)
		n[0].wantRoom(t, 0, call.Rate)
	})
	bubble(t, "a pause", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0))
		end(n[0].take(t), call.Verdict{Status: http.StatusTooManyRequests, Kind: call.Throttle, Wait: time.Minute})
		n[1].wantRoom(t, 0, call.VendorPause)
	})
	bubble(t, "a report", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0))
		end(n[0].take(t), call.Verdict{Status: http.StatusOK, Reports: []call.Report{{Remaining: 2, Reset: time.Minute}}})
		synctest.Wait() // an answer that stops no call does not wait for the log
		n[1].wantRoom(t, 2, call.VendorQuota)
	})
	bubble(t, "an open breaker", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0))
		n[0].Trip(call.Resource{Kind: call.OfHost, Key: plain().Host}, time.Minute)
		time.Sleep(time.Minute - time.Millisecond)
		n[1].wantRoom(t, 0, call.BreakerOpen)
		time.Sleep(time.Millisecond)
		n[1].send(t, 1)
	})
	bubble(t, "a limit that one of them has yet to be given", func(t *testing.T) {
		s, n := cluster(t, 1, quota.Rules{})
		join(t, s, 0, limited(0, 0, "5/h")).send(t, 3)
		time.Sleep(time.Second)
		n[0].Configure(limited(0, 0, "5/h"))
		n[0].wantRoom(t, 2, call.Rate)
	})
}

func TestSlotsAreLeased(t *testing.T) {
	bubble(t, "for as long as the call lasts", func(t *testing.T) {
		_, n := cluster(t, 2, limited(1, 0))
		stream := n[0].take(t)
		time.Sleep(10 * lease)
		n[1].wantRoom(t, 0, call.Concurrency)
		end(stream, success)
		synctest.Wait()
		n[1].send(t, 1)
	})
	bubble(t, "through an outage longer than the lease", func(t *testing.T) {
		_, n := cluster(t, 2, limited(1, 0))
		n[0].take(t)
		n[0].set(cut)
		n[1].set(cut)
		time.Sleep(10 * lease)
		n[1].set(none)
		time.Sleep(2 * heartbeat)
		n[1].wantRoom(t, 0, call.Concurrency)
		n[0].set(none)
		time.Sleep(lease)
		n[1].wantRoom(t, 0, call.Concurrency)
	})
	bubble(t, "and a silent node's return, with its charge spent", func(t *testing.T) {
		_, n := cluster(t, 2, limited(1, 0, "3/h"))
		n[0].take(t)
		n[0].set(cut)
		time.Sleep(lease + heartbeat)
		n[1].wantRoom(t, 2, call.Rate)
	})
	bubble(t, "and claimed again if it was only cut off", func(t *testing.T) {
		_, n := cluster(t, 2, limited(1, 0))
		stream := n[0].take(t)
		stream.Answer(t.Context(), &success)
		n[0].set(cut)
		time.Sleep(2 * lease)
		n[0].set(none)
		time.Sleep(recovery)
		n[1].wantRoom(t, 0, call.Concurrency)
	})
}

func TestANodeGoesOnWithinItsShare(t *testing.T) {
	cutOff := func(nodes ...node) {
		time.Sleep(heartbeat)
		for _, n := range nodes {
			n.set(cut)
		}
	}
	bubble(t, "of what was left, and restores what it spent", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0.5, "20/h"))
		n[0].send(t, 8)
		cutOff(n...)
		n[0].wantRoom(t, 6, call.Rate)
		n[1].send(t, 1)
		open := n[1].take(t)
		n[0].set(none)
		n[1].set(none)
		time.Sleep(recovery)
		end(open, success)
		n[0].wantRoom(t, 4, call.Rate)
	})
	bubble(t, "of the slots", func(t *testing.T) {
		_, n := cluster(t, 1, limited(4, 0.5))
		before := n[0].take(t)
		cutOff(n[0])
		n[0].take(t)
		n[0].wantRoom(t, 0, call.Concurrency)
		end(before, success)
		n[0].take(t)
	})
	bubble(t, "keeping pauses, and telling of new ones", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0.5))
		end(n[0].take(t), call.Verdict{Kind: call.Throttle, Wait: time.Minute})
		cutOff(n[1])
		n[1].wantRoom(t, 0, call.VendorPause)
		time.Sleep(time.Minute)
		end(n[1].take(t), call.Verdict{Kind: call.Throttle, Wait: time.Hour})
		n[1].set(none)
		time.Sleep(recovery)
		n[0].wantRoom(t, 0, call.VendorPause)
	})
	bubble(t, "which a store that comes and goes does not refill", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.5, "20/h"))
		cutOff(n[0])
		n[0].wantRoom(t, 10, call.Rate)
		n[0].set(deaf)
		time.Sleep(time.Minute)
		n[0].wantRoom(t, 0, call.Rate)
	})
}
