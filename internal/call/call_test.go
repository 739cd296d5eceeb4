package call_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

func TestKeysKeepTextsApart(t *testing.T) {
	const salt call.Salt = "salt"
	keys := []call.Key{
		salt.Key("a", "bc"), salt.Key("ab", "c"), salt.Key("a", "b", "c"), salt.Key("a", "bc", ""),
		salt.Key("a", "", "bc"), call.Salt("other").Key("a", "bc"),
	}
	for i, key := range keys {
		if slices.Index(keys, key) != i || !key.Counted() || len(key.String()) != 8 {
			t.Errorf("key %d, %v, is repeated, uncounted or of the wrong length", i, key)
		}
	}
	if empty := salt.Key("a", ""); empty.Counted() || empty != salt.Key("a") || empty == salt.Key("b") {
		t.Error("an empty value is not its label's one uncounted key")
	}
}

func TestDeferralsRoundUpToWholeSeconds(t *testing.T) {
	for wait, want := range map[time.Duration]string{
		-time.Hour: "1", 0: "1", time.Second: "1", time.Second + 1: "2", time.Minute: "60",
	} {
		if r := call.Defer(call.Rate, wait, "%s is full", "x"); !r.Deferred() || r.Error() != "x is full; retry in "+want+" s" {
			t.Errorf("a wait of %v gives %q", wait, r)
		}
	}
	if r := call.Refuse(call.BadRequest, "no"); r.Deferred() || r.Error() != "no" {
		t.Errorf("Refuse = %+v", r)
	}
}

func TestParsePriority(t *testing.T) {
	for text, want := range map[string]call.Priority{" HIGH\r\n": call.High, "normal": call.Normal, "Background": call.Background} {
		if got, err := call.ParsePriority(text); got != want || err != nil {
			t.Errorf("ParsePriority(%q) = %v, %v", text, got, err)
		}
	}
	if _, err := call.ParsePriority("low"); err == nil || !strings.Contains(err.Error(), "background") {
		t.Errorf("an unknown priority gives %v", err)
	}
}

func TestResources(t *testing.T) {
	claim := call.Claim{Host: 1, Scope: 2, Charges: []call.Charge{{Key: 2}}}
	want := []call.Resource{{Kind: call.OfHost, Key: 1}, {Kind: call.OfScope, Key: 2}, {Kind: call.OfLimit, Key: 2}}
	if got := slices.Collect(claim.Resources()); !slices.Equal(got, want) {
		t.Errorf("Resources = %v, want %v", got, want)
	}
}
