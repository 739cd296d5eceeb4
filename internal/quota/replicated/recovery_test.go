package replicated_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

// drain sends calls until one is refused.
func (n node) drain() (sent int) {
	for grant, _ := n.try(); grant != nil && sent < 1000; grant, _ = n.try() {
		end(grant, success)
		sent++
	}
	return sent
}

func throttled(wait time.Duration) call.Verdict {
	return call.Verdict{Status: http.StatusTooManyRequests, Kind: call.Throttle, Wait: wait}
}

func reported(remaining int64) call.Verdict {
	return call.Verdict{Status: http.StatusOK, Reports: []call.Report{{Remaining: remaining, Reset: time.Hour}}}
}

// reconnect ends the nodes' faults, and waits until they are back.
func reconnect(nodes ...node) {
	for _, n := range nodes {
		n.set(none)
	}
	time.Sleep(recovery)
}

func TestANodeThatOutlivedItsLeaseStillTells(t *testing.T) {
	bubble(t, "of a pause", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0))
		grant := n[0].take(t)
		n[0].set(cut)
		end(grant, throttled(time.Hour))
		time.Sleep(2 * lease)
		reconnect(n[0])
		n[1].wantRoom(t, 0, call.VendorPause)
	})
	bubble(t, "of a true cost", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0, "100/h"))
		grant := n[0].take(t)
		n[0].set(cut)
		grant.Answer(t.Context(), &success)
		grant.Settle(0, 97)
		grant.Finish()
		time.Sleep(2 * lease)
		reconnect(n[0])
		n[1].wantRoom(t, 3, call.Rate)
	})
}

func TestAPauseRunsWhileItWaitsForTheLog(t *testing.T) {
	bubble(t, "and ends on time", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0))
		grant := n[0].take(t)
		n[0].set(cut)
		end(grant, throttled(5*time.Minute))
		time.Sleep(4 * time.Minute)
		reconnect(n[0])
		time.Sleep(time.Minute - recovery - time.Millisecond)
		n[0].wantRoom(t, 0, call.VendorPause)
		time.Sleep(time.Millisecond)
		n[0].send(t, 1)
	})
}

func TestAnOlderCallCannotRaiseARestoredReport(t *testing.T) {
	bubble(t, "in an emptied store", func(t *testing.T) {
		s, n := cluster(t, 1, limited(0, 0))
		slow := n[0].take(t)
		end(n[0].take(t), reported(0))
		s.Revert(content{})
		time.Sleep(recovery)
		end(slow, reported(50))
		n[0].wantRoom(t, 0, call.VendorQuota)
	})
	bubble(t, "from a node's share", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.5))
		slow := n[0].take(t)
		n[0].set(cut)
		time.Sleep(2 * heartbeat)
		end(slow, reported(50))
		end(n[0].take(t), reported(0))
		reconnect(n[0])
		n[0].wantRoom(t, 0, call.VendorQuota)
	})
}

func TestALateAnswerCannotRaiseAReport(t *testing.T) {
	for name, beforeReturn := range map[string]bool{"that waited out its lease": true, "to a grant that was claimed again": false} {
		bubble(t, name, func(t *testing.T) {
			_, n := cluster(t, 2, limited(0, 0))
			slow, stale := n[0].take(t), throttled(time.Second)
			stale.Reports = reported(50).Reports
			n[0].set(cut)
			if beforeReturn {
				end(slow, stale)
			}
			time.Sleep(2 * lease)
			end(n[1].take(t), reported(0))
			reconnect(n[0])
			if !beforeReturn {
				end(slow, stale)
			}
			n[1].wantRoom(t, 0, call.VendorQuota)
		})
	}
	for name, ends := range map[string]bool{"of a stream that ended in an outage": true, "of one that outlasted it": false} {
		bubble(t, name, func(t *testing.T) {
			_, n := cluster(t, 1, limited(0, 0.5))
			n[0].set(cut)
			stream := n[0].take(t)
			stream.Answer(t.Context(), new(reported(50)))
			end(n[0].take(t), reported(0))
			if ends {
				stream.Finish()
			}
			reconnect(n[0])
			n[0].wantRoom(t, 0, call.VendorQuota)
		})
	}
}

func TestAShareOfABucket(t *testing.T) {
	bubble(t, "counts open streams and earlier calls' settlements once", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.5, "100/day burst 100"))
		earlier := n[0].take(t)
		earlier.Answer(t.Context(), &success)
		time.Sleep(heartbeat)
		n[0].set(cut)
		for range 20 {
			n[0].take(t).Answer(t.Context(), &success)
		}
		earlier.Settle(0, 20)
		reconnect(n[0])
		n[0].wantRoom(t, 60, call.Rate)
	})
	bubble(t, "leaves the bucket as drained as the vendor's", func(t *testing.T) {
		_, n := cluster(t, 2, limited(0, 0.5, "2/s burst 100"))
		start, sent := time.Now(), n[0].drain()
		time.Sleep(heartbeat)
		n[0].set(cut)
		n[1].set(cut)
		for range 120 {
			sent += n[0].drain() + n[1].drain()
			time.Sleep(time.Second)
		}
		reconnect(n...)
		sent += n[0].drain()
		if allowed := 100 + int(2*time.Since(start).Seconds()); sent > allowed || sent < allowed-15 {
			t.Errorf("%d calls went, and the bucket allows %d", sent, allowed)
		}
	})
	bubble(t, "does not count again what was spent before", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.5, "100/day burst 100"))
		n[0].send(t, 60)
		time.Sleep(heartbeat)
		n[0].set(cut)
		n[0].send(t, 10)
		reconnect(n[0])
		n[0].wantRoom(t, 30, call.Rate)
	})
	bubble(t, "that a reload puts back has refilled only at the share's pace", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 0.25, "8/s burst 40"))
		n[0].Configure(limited(0, 0.25, "4/s burst 40"))
		n[0].set(cut)
		n[0].wantRoom(t, 10, call.Rate)
		time.Sleep(2 * time.Second)
		n[0].Configure(limited(0, 0.25, "8/s burst 40"))
		n[0].wantRoom(t, 4, call.Rate)
	})
	bubble(t, "does not take on a calendar's sum", func(t *testing.T) {
		_, n := cluster(t, 1, limited(0, 1.0/3, "2/s burst 30", "1000/day calendar"))
		for range 100 {
			n[0].send(t, 1)
			time.Sleep(time.Second)
		}
		n[0].set(cut)
		n[0].wantRoom(t, 10, call.Rate)
	})
}
