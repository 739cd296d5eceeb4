// Package testvendor is a strict stand-in for a vendor's API. It counts each
// call as it arrives, and shares no code with Outpace, so that a mistake in
// Outpace's arithmetic cannot cancel itself out here.
package testvendor

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

// Protocol is what a vendor speaks.
type Protocol string

// The protocols. HTTPS is HTTP/1.1 over TLS; HTTP2 uses TLS too.
const (
	HTTP1 Protocol = "http1"
	HTTPS Protocol = "https"
	HTTP2 Protocol = "http2"
)

// Options configure a vendor. The zero value answers 200 over plain HTTP/1.1.
type Options struct {
	// Handler answers a call once it is counted and its whole body is read.
	Handler  http.HandlerFunc
	Protocol Protocol
	// Jitter is the longest random delay before a call is counted, as an
	// uneven network would cause.
	Jitter time.Duration
	// MaxStreams caps the calls on one HTTP/2 connection.
	MaxStreams int
}

// Vendor is a server on a loopback port. It keeps every arrival until its test ends.
type Vendor struct {
	URL string
	// CAFile is the PEM file by which to trust a vendor that uses TLS.
	CAFile string

	options Options

	mu       sync.Mutex // guards the fields below
	arrivals Arrivals
	open     int
}

type (
	connKey   struct{}
	numberKey struct{}
)

// Start runs a vendor until the test ends, and then cancels its handlers' contexts.
func Start(tb testing.TB, options Options) *Vendor {
	tb.Helper()
	v := &Vendor{options: options}
	server := httptest.NewUnstartedServer(http.HandlerFunc(v.serve))
	server.EnableHTTP2 = options.Protocol == HTTP2
	server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: options.MaxStreams}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // tests break connections on purpose
	server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
	if options.Protocol == HTTPS || options.Protocol == HTTP2 {
		server.StartTLS()
		v.CAFile = writeCertificate(tb, server.Certificate().Raw)
	} else {
		server.Start()
	}
	tb.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	v.URL = server.URL
	return v
}

func writeCertificate(tb testing.TB, der []byte) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "ca.pem")
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

func (v *Vendor) serve(w http.ResponseWriter, r *http.Request) {
	if v.options.Jitter > 0 {
		time.Sleep(rand.N(v.options.Jitter))
	}
	number := v.arrive(r)
	defer v.leave()

	body, err := io.ReadAll(r.Body)
	v.mu.Lock()
	v.arrivals[number-1].Body = body
	v.mu.Unlock()
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if v.options.Handler != nil {
		r = r.WithContext(context.WithValue(r.Context(), numberKey{}, number))
		r.Body = io.NopCloser(bytes.NewReader(body))
		v.options.Handler(w, r)
	}
}

// arrive reads the clock under the lock, so that arrivals are in time order.
func (v *Vendor) arrive(r *http.Request) (number int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.open++
	v.arrivals = append(v.arrivals, Arrival{
		Time: time.Now(), Method: r.Method, URI: r.RequestURI, Proto: r.Proto, Host: r.Host,
		Header: r.Header.Clone(), Conn: r.RemoteAddr, Open: v.open,
	})
	return len(v.arrivals)
}

func (v *Vendor) leave() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.open--
}

// Arrivals returns the calls so far.
func (v *Vendor) Arrivals() Arrivals {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.arrivals)
}

// Open returns how many calls are being answered now.
func (v *Vendor) Open() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.open
}

// Number tells a handler which arrival it is answering, counting from 1.
func Number(r *http.Request) int {
	return r.Context().Value(numberKey{}).(int)
}

// HangUp is a handler that closes the call's connection, under HTTP/2 too.
func HangUp(_ http.ResponseWriter, r *http.Request) {
	_ = r.Context().Value(connKey{}).(net.Conn).Close()
	panic(http.ErrAbortHandler)
}
