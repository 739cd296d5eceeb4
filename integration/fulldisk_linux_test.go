package integration

import (
	"net/http"
	"testing"

	"golang.org/x/sys/unix"
)

// limitFiles fails the node's writes past so many bytes of any file, as a full disk would.
func (n *node) limitFiles(size uint64) {
	n.tb.Helper()
	if err := unix.Prlimit(n.process.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil); err != nil {
		n.tb.Fatal(err)
	}
}

func TestAFullDiskDefersCallsUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	n, v := startPair(t, nil, "rate 5/h")
	n.get("/api/").want(t, http.StatusOK)
	n.limitFiles(10)
	for range 3 {
		n.get("/api/").wantDeferral(t, "store-down", "not-sent")
	}
	n.get("/_outpace/ready").want(t, http.StatusOK)
	n.limitFiles(unix.RLIM_INFINITY)
	eventually(t, "the store to recover", func() bool { return n.get("/api/").status == http.StatusOK })
	n.awaitUp(0)
	n.kill()
	n.start()
	wantRoom(t, n, 3)
	wantArrivals(t, v, 5)
}

func TestAFullDiskRefusesJobsAndHarmsNone(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	n, v := startPair(t, streamUntil(release), "jobs", "concurrency 1")
	running := n.awaitJob(n.submit(http.MethodPost, "/api/", ""), "running")
	waiting := n.submit(http.MethodPost, "/api/", "")
	n.limitFiles(10)
	n.call(http.MethodPost, "/api/", "", async).wantDeferral(t, "store-down", "not-sent")
	close(release)
	eventually(t, "the answer", func() bool { return len(v.Arrivals()) == 1 && v.Open() == 0 })
	n.limitFiles(unix.RLIM_INFINITY)
	n.awaitJob(running, "succeeded")
	n.awaitJob(waiting, "succeeded")
	wantArrivals(t, v, 2)
}
