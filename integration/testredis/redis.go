// Package testredis runs a real Redis or Valkey for one test.
package testredis

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outpace-proxy/outpace/integration/loopback"
)

// Server keeps its address when it is killed and started again.
type Server struct {
	Addr   string
	URL    string
	Dir    string
	Client *redis.Client // with no password

	tb      testing.TB
	program string
	flags   []string
	process *exec.Cmd
}

// Start runs a server that saves nothing, with these further lines of config,
// until the test ends. Without the program it skips the test, or in CI fails it.
func Start(tb testing.TB, config ...string) *Server {
	tb.Helper()
	return start(tb, append([]string{`save ""`}, config...))
}

// StartSentinel runs a Sentinel that knows master by the given name.
func StartSentinel(tb testing.TB, name string, master *Server) *Server {
	tb.Helper()
	return start(tb, []string{"sentinel monitor " + name + " " + strings.Replace(master.Addr, ":", " ", 1) + " 1"}, "--sentinel")
}

func start(tb testing.TB, config []string, flags ...string) *Server {
	tb.Helper()
	s := &Server{tb: tb, program: find(tb), flags: flags, Addr: loopback.FreeAddr(tb), Dir: tb.TempDir()}
	s.URL, s.Client = "redis://"+s.Addr, redis.NewClient(&redis.Options{Addr: s.Addr})
	_, port, _ := net.SplitHostPort(s.Addr)
	text := "bind 127.0.0.1\nport " + port + "\n" + strings.Join(config, "\n") + "\n"
	if err := os.WriteFile(filepath.Join(s.Dir, "redis.conf"), []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		s.Kill()
		_ = s.Client.Close()
	})
	s.Restart()
	return s
}

func find(tb testing.TB) string {
	tb.Helper()
	for _, name := range []string{"redis-server", "valkey-server"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const why = "neither redis-server nor valkey-server is on the PATH"
	if os.Getenv("CI") == "true" {
		tb.Fatal(why)
	}
	tb.Skip(why)
	return ""
}

// Restart starts a server that was killed.
func (s *Server) Restart() {
	s.tb.Helper()
	s.process = exec.Command(s.program, append([]string{filepath.Join(s.Dir, "redis.conf")}, s.flags...)...)
	s.process.Dir = s.Dir
	if err := s.process.Start(); err != nil {
		s.tb.Fatal(err)
	}
	for deadline := time.Now().Add(45 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("tcp", s.Addr)
		if err == nil {
			_ = conn.Close()
			return
		} else if time.Now().After(deadline) {
			s.tb.Fatalf("%s did not start: %v", s.program, err)
		}
	}
}

// Kill ends the server as kill -9 does.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

// PID is the process's id.
func (s *Server) PID() int { return s.process.Process.Pid }

// Freeze stops the server with its connections open, until Thaw.
func (s *Server) Freeze() { s.signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal os.Signal) {
	if err := s.process.Process.Signal(signal); err != nil {
		s.tb.Fatal(err)
	}
}

// Dump returns the name of every key, and every value, as one text.
func (s *Server) Dump() string {
	s.tb.Helper()
	ctx, c := s.tb.Context(), s.Client
	var all []string
	for _, key := range c.Keys(ctx, "*").Val() {
		all = append(all, key)
		switch kind := c.Type(ctx, key).Val(); kind {
		case "hash":
			for field, value := range c.HGetAll(ctx, key).Val() {
				all = append(all, field, value)
			}
		case "list":
			all = append(all, c.LRange(ctx, key, 0, -1).Val()...)
		case "zset":
			all = append(all, c.ZRange(ctx, key, 0, -1).Val()...)
		case "none": // it has just been deleted
		default:
			s.tb.Fatalf("cannot dump %s, which is a %s", key, kind)
		}
	}
	return strings.Join(all, "\n")
}
