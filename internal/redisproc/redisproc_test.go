//go:build unix

package redisproc

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/internal/testenv"
)

func start(t *testing.T, binary string, args ...string) *Server {
	t.Helper()
	server, err := Start(Config{Binary: binary, Args: args})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return server
}

func ping(addr string, timeout time.Duration) error {
	conn, err := redis.Dial("tcp", addr, redis.DialReadTimeout(timeout))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Do("PING")
	return err
}

// wrapper returns a script that runs a server as its child.
func wrapper(t *testing.T) string {
	t.Helper()
	t.Setenv("REDISPROC_SERVER", testenv.RedisServer(t))
	path := filepath.Join(t.TempDir(), "wrapper")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n\"$REDISPROC_SERVER\" \"$@\"\nexit\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLifeCycle(t *testing.T) {
	for _, binary := range append(testenv.RedisServers(t), wrapper(t)) {
		server := start(t, binary, "--cluster-enabled", "yes")
		for _, step := range []struct {
			name    string
			do      func() error
			answers bool
		}{
			{"Freeze", server.Freeze, false},
			{"Thaw", server.Thaw, true},
			{"Kill", func() error { server.Kill(); return nil }, false},
			{"Restart", server.Restart, true},
		} {
			timeout := 100 * time.Millisecond
			if step.answers {
				timeout = 10 * time.Second
			}
			if err := step.do(); err != nil {
				t.Fatalf("%s: %s: %v", binary, step.name, err)
			}
			if err := ping(server.Addr(), timeout); (err == nil) != step.answers {
				t.Fatalf("%s: PING after %s: %v", binary, step.name, err)
			}
		}
		expectEnd(t, server.Addr(), server.Dir(), server.Close)
	}
}

// expectEnd checks that end takes the server and its directory away. It
// connects beforehand, because afterwards the port may be another test's.
func expectEnd(t *testing.T, addr, dir string, end func() error) {
	t.Helper()
	conn, dialErr := net.Dial("tcp", addr)
	if err := errors.Join(dialErr, end()); err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	deadline := time.Now().Add(20 * time.Second)
	_ = conn.SetReadDeadline(deadline)
	if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server lives on")
	}
	for _, err := os.Stat(dir); err == nil; _, err = os.Stat(dir) {
		if time.Now().After(deadline) {
			t.Fatalf("%s was left behind", dir)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestReadyWithPassword(t *testing.T) {
	server := start(t, testenv.RedisServer(t), "--requirepass", "secret")
	if err := ping(server.Addr(), 10*time.Second); err == nil || !strings.Contains(err.Error(), "NOAUTH") {
		t.Fatalf("PING = %v, want NOAUTH", err)
	}
}

func TestBadArgumentIsNamed(t *testing.T) {
	_, err := Start(Config{Binary: testenv.RedisServer(t), Args: []string{"--maxmemory", "plenty"}})
	if err == nil || !strings.Contains(err.Error(), "maxmemory") {
		t.Fatalf("Start = %v", err)
	}
}

func TestTakenPortIsRecognised(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, err = startOn(listener.Addr().(*net.TCPAddr).Port, Config{Binary: testenv.RedisServer(t)})
	if !errors.Is(err, errPortTaken) {
		t.Fatalf("startOn = %v", err)
	}
}

func TestServerDiesWithKilledParent(t *testing.T) {
	if binary := os.Getenv("REDISPROC_PARENT"); binary != "" {
		server := start(t, binary)
		fmt.Printf("%s\n%s\n", server.Addr(), server.Dir())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	binary := wrapper(t)
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), "REDISPROC_PARENT="+binary)
	_, inErr := parent.StdinPipe()
	output, outErr := parent.StdoutPipe()
	if err := errors.Join(inErr, outErr, parent.Start()); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(output)
	next := func() string { lines.Scan(); return lines.Text() }
	defer func() { _ = parent.Wait() }()
	expectEnd(t, next(), next(), parent.Process.Kill)
}
