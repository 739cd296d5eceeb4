// Package loopback hands out ports to the servers that tests start.
package loopback

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// FreeAddr returns a loopback address that is the test's own until it ends.
//
// Caddy binds with SO_REUSEPORT, so two nodes given one port would share it
// in silence. An even port is therefore claimed by listening on the odd one
// after it, which other test processes see too. Both lie below the range that
// the kernel hands to outgoing connections.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	for range 100 {
		port := 20000 + 2*rand.N(6000)
		claim, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port+1))
		if err != nil {
			continue
		}
		tb.Cleanup(func() { claim.Close() })
		if probe, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			probe.Close()
			return probe.Addr().String()
		}
	}
	tb.Fatal("found no free port")
	return ""
}
