package diskstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

func TestAReload(t *testing.T) {
	for name, run := range map[string]func(*testing.T){
		"keeps each of two buckets with one period": func(t *testing.T) {
			p := boot(t, nil, "600/m burst 10", "6/m burst 11").send(10, ok)
			time.Sleep(time.Second)
			p.reload("600/min burst 10", "6/min burst 11", "1000/h").send(1, ok).wantWait(call.Rate, 9*time.Second)
		},
		"gives a calendar what its window had spent": func(t *testing.T) {
			p := boot(t, nil, "60/m", "2/s burst 200").send(60, ok)
			time.Sleep(30 * time.Second)
			p.reload("60/m calendar", "2/s burst 200").wantWait(call.Rate, 30*time.Second)
		},
		"does not make a calendar's sum a new bucket's debt": func(t *testing.T) {
			p := boot(t, nil, "1000/day calendar").send(500, ok)
			p.reload("1000/day calendar", "2/s burst 40").wantWait(call.Rate, 500*time.Millisecond)
		},
		"that changes nothing charges once a call that is between two margins": func(t *testing.T) {
			p := boot(t, nil, "10/10s", "1000/h")
			grant, _ := p.takeCost(5)
			grant.Arrive(500 * time.Millisecond)
			p.reload(p.rates...)
			grant.Answer(t.Context(), &ok)
			p.send(5, ok).wantWait(call.Rate, 10*time.Second)
		},
		"that changes nothing keeps a refund": func(t *testing.T) {
			p := boot(t, nil, "1/m burst 20")
			stream := p.answered(20)
			time.Sleep(10 * time.Second)
			p.reload(p.rates...)
			settle(stream, 5)
			p.send(15, ok).wantWait(call.Rate, 50*time.Second)
		},
		"does not let a refund take other calls' units": func(t *testing.T) {
			p := boot(t, nil, "10/10s")
			stream := p.answered(10)
			time.Sleep(20 * time.Second)
			p.send(10, ok).reload("10/m")
			settle(stream, 1)
			p.wantWait(call.Rate, time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, run) })
	}
}

func TestABucketIsRefundedBesideARateWithAShorterMargin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := boot(t, nil, "20/s", "1/m burst 20")
		grant, _ := p.takeCost(20)
		grant.Arrive(50 * time.Millisecond)
		time.Sleep(250 * time.Millisecond)
		grant.Answer(t.Context(), &ok)
		settle(grant, 5)
		p.send(15, ok).wantWait(call.Rate, time.Minute)
	})
}
