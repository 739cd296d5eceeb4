package integration

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
)

// startRefusingVendor speaks just enough HTTP/2 to count each call and give it to refuse.
func startRefusingVendor(t *testing.T, arrivals *atomic.Int64, refuse func(*http2.Framer, uint32) error) string {
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2 = true
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
		"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
			if _, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface))); err != nil {
				return
			}
			framer := http2.NewFramer(conn, conn)
			for err := framer.WriteSettings(); err == nil; {
				var frame http2.Frame
				frame, err = framer.ReadFrame()
				if headers, ok := frame.(*http2.HeadersFrame); ok {
					arrivals.Add(1)
					err = refuse(framer, headers.StreamID)
				}
			}
		},
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

// Go's HTTP/2 client resends any method after either refusal, below any limiter.
func TestRefusedStreamsCauseNoHiddenResends(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(*http2.Framer, uint32) error{
		"REFUSED_STREAM": func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeRefusedStream) },
		"GOAWAY":         func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var arrivals atomic.Int64
			n := startNode(t, block("vendor api "+startRefusingVendor(t, &arrivals, refuse),
				quickRetries, block("transport", "tls_insecure_skip_verify")))
			for method, want := range map[string]int64{http.MethodPost: 1, http.MethodGet: 3} {
				n.call(method, "/api/", "").wantError(t, http.StatusBadGateway, "connection-lost", "unknown")
				if got := arrivals.Swap(0); got != want {
					t.Errorf("a %s arrived %d times, want %d", method, got, want)
				}
			}
		})
	}
}
