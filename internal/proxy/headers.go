package proxy

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/outpace-proxy/outpace/internal/call"
)

// hopByHop reports whether a header of h speaks of one connection only.
func hopByHop(h http.Header, name string) bool {
	switch name {
	case "Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return httpguts.HeaderValuesContainsToken(h["Connection"], name)
}

// inside reports whether a request header is for Outpace, or tells of the
// network behind it.
func inside(name string) bool {
	switch name {
	case "Forwarded", "Via", "X-Real-Ip":
		return true
	case "Expect": // the body is read on our terms, whatever the vendor says
		return true
	}
	return strings.HasPrefix(name, "Outpace-") || strings.HasPrefix(name, "X-Forwarded-")
}

// outgoingHeader returns a copy of the caller's headers that are for the vendor.
func outgoingHeader(in http.Header) http.Header {
	out := in.Clone()
	for name := range out {
		if inside(name) || hopByHop(in, name) {
			delete(out, name)
		}
	}
	if httpguts.HeaderValuesContainsToken(in["Te"], "trailers") {
		out["Te"] = []string{"trailers"}
	}
	if upgrade := in["Upgrade"]; upgrade != nil && httpguts.HeaderValuesContainsToken(in["Connection"], "Upgrade") {
		out["Connection"], out["Upgrade"] = []string{"Upgrade"}, []string{upgrade[0]}
	}
	if out["User-Agent"] == nil {
		out["User-Agent"] = []string{""} // or Go would name itself
	}
	return out
}

// readHeader parses one of Outpace's request headers into value, if it is there.
func readHeader[T any](h http.Header, name string, value *T, parse func(string) (T, error)) error {
	lines := h[name]
	if len(lines) == 0 {
		return nil
	}
	parsed, err := parse(lines[0])
	if len(lines) > 1 {
		err = errors.New("must be sent only once")
	}
	if err != nil {
		return call.Refuse(call.BadRequest, "the header %s %v", name, err)
	}
	*value = parsed
	return nil
}

// ParseWait reads seconds or a duration, neither below zero.
func ParseWait(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	wait, err := time.ParseDuration(text)
	if seconds, e := strconv.ParseFloat(text, 64); e == nil && seconds >= 0 && !math.IsInf(seconds, 0) {
		wait, err = time.Duration(min(seconds, 1e9)*float64(time.Second)), nil
	}
	if err != nil || wait < 0 {
		return 0, errors.New("must be seconds, such as 2 or 0.5, or a duration, such as 500ms")
	}
	return wait, nil
}

// maxName bounds the names that callers choose.
const maxName = 128

// ParseName reads the name of a caller or a batch.
func ParseName(text string) (string, error) {
	if len(text) > maxName {
		return "", errors.New("must be at most " + strconv.Itoa(maxName) + " bytes")
	}
	return CutName(text), nil
}

// CutName makes a name of any text.
func CutName(text string) string {
	return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), maxName)]), "\uFFFD")
}

func parsePriority(text string) (*call.Priority, error) {
	p, err := call.ParsePriority(text)
	return &p, err
}
