package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

// startShops serves http://*.shops.invalid. The test's vendor acts as the
// forward proxy, so it gets every host's calls and no name is resolved.
func startShops(t *testing.T, handler http.HandlerFunc, options ...string) (*node, *testvendor.Vendor) {
	t.Helper()
	v := startVendor(t, handler)
	return startNode(t, block("vendor api http://*.shops.invalid/admin",
		append(options, block("transport", "network_proxy url "+v.URL))...)), v
}

func TestFirstSegmentNamesTheHost(t *testing.T) {
	t.Parallel()
	n, v := startShops(t, reply(http.StatusOK, `Link: <http://red.shops.invalid/admin/orders?page=2>; rel="next"`))
	n.get("/api/red/orders?page=1").want(t, http.StatusOK, `Link: <http://`+n.addr+`/api/red/orders?page=2>; rel="next"`)
	if got := wantArrivals(t, v, 1)[0]; got.URI != "http://red.shops.invalid/admin/orders?page=1" {
		t.Errorf("the vendor saw %s", got.URI)
	}
}

func TestWildcardTakesOnlyOneDNSLabel(t *testing.T) {
	t.Parallel()
	n, v := startShops(t, nil)
	for _, label := range []string{"a.b", "a%2Eb", "a%2Fb", "a:81", "a@b", "a%20b", "a%23", "-a", "a-", "*", "caf%C3%A9", "%E2%84%AA", strings.Repeat("a", 64)} {
		if got := n.get("/api/" + label + "/orders"); got.status != http.StatusBadRequest {
			t.Errorf("label %q: want 400, got %v", label, got)
		}
	}
	n.get("/api/").wantError(t, http.StatusBadRequest, "bad-request", "not-sent")
	wantArrivals(t, v, 0)
}

func TestEachHostHasItsOwnLimits(t *testing.T) {
	t.Parallel()
	n, v := startShops(t, nil, "rate 2/h", "@search path /admin/search", block("limit search @search", "rate 1/h"))
	for _, shop := range []string{"red", "blue"} {
		wantRoomAt(t, n, "/api/"+shop+"/search", 1)
		wantRoomAt(t, n, "/api/"+shop+"/", 1)
	}
	wantRoomAt(t, n, "/api/RED/", 0)
	wantArrivals(t, v, 4)
}

func TestHostsCountTowardsMaxKeys(t *testing.T) {
	t.Parallel()
	n, _ := startShops(t, nil, byAccount, "rate 2/h", "max_keys 2")
	n.get("/api/red/").want(t, http.StatusOK)
	n.get("/api/blue/").want(t, http.StatusOK)
	n.get("/api/green/").wantDeferral(t, "overloaded", "not-sent")
}

func TestEachHostHasItsOwnPauseAndBreaker(t *testing.T) {
	t.Parallel()
	n, v := startShops(t, func(w http.ResponseWriter, r *http.Request) {
		atPath("/admin/throttled", reply(http.StatusTooManyRequests, "Retry-After: 300"))(w, r)
		atPath("/admin/broken", reply(http.StatusInternalServerError))(w, r)
	}, block("breaker", "failures 1", "cooldown 5m"))
	n.get("/api/red/throttled").wantDeferral(t, "vendor-pause", "refused")
	n.get("/api/blue/broken").want(t, http.StatusInternalServerError)

	n.get("/api/green/").want(t, http.StatusOK)
	n.get("/api/red/").wantDeferral(t, "vendor-pause", "not-sent")
	n.get("/api/blue/").wantDeferral(t, "breaker-open", "not-sent")
	wantArrivals(t, v, 3)
}
