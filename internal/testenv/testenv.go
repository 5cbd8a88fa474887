// Package testenv finds the real servers that tests start.
package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Missing skips the test for want of a program, or fails it where
// QUORUMLOCK_REQUIRE_SERVERS=1 says that everything is installed.
func Missing(t testing.TB, what string) {
	t.Helper()
	if required() {
		t.Fatalf("%s is not installed", what)
	}
	t.Skipf("%s is not installed", what)
}

// RedisServers returns the binaries listed in QUORUMLOCK_TEST_SERVERS, or
// else redis-server and valkey-server from PATH. There may be none.
func RedisServers(t testing.TB) []string {
	t.Helper()
	servers := filepath.SplitList(os.Getenv("QUORUMLOCK_TEST_SERVERS"))
	if len(servers) > 0 {
		return servers
	}
	for _, name := range []string{"redis-server", "valkey-server"} {
		if path, err := exec.LookPath(name); err == nil {
			servers = append(servers, path)
		}
	}
	if len(servers) == 0 && required() {
		Missing(t, "redis-server")
	}
	return servers
}

// RedisServer returns the first of RedisServers, for a test that needs one.
func RedisServer(t testing.TB) string {
	t.Helper()
	servers := RedisServers(t)
	if len(servers) == 0 {
		Missing(t, "redis-server")
	}
	return servers[0]
}

// EachServer runs a parallel subtest for miniredis, whose binary is "", and one
// for each of RedisServers.
func EachServer(t *testing.T, test func(t *testing.T, binary string)) {
	t.Helper()
	each(t, append([]string{""}, RedisServers(t)...), test)
}

// EachRealServer is EachServer without miniredis. It skips if none is installed.
func EachRealServer(t *testing.T, test func(t *testing.T, binary string)) {
	t.Helper()
	RedisServer(t)
	each(t, RedisServers(t), test)
}

func each(t *testing.T, binaries []string, test func(t *testing.T, binary string)) {
	for _, binary := range binaries {
		t.Run(filepath.Base(cmp.Or(binary, "miniredis")), func(t *testing.T) {
			t.Parallel()
			test(t, binary)
		})
	}
}

func required() bool { return os.Getenv("QUORUMLOCK_REQUIRE_SERVERS") == "1" }
