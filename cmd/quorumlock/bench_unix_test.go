//go:build unix

package main

import (
	"syscall"
	"testing"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/chaos/cluster"
)

func TestBenchLeavesNothingAfterCtrlC(t *testing.T) {
	t.Parallel()
	nodes := blankNodes(t, cluster.Config{Nodes: 3})
	keys := func() (total int) {
		for _, node := range nodes.Nodes() {
			count, err := redis.Int(node.Do("DBSIZE"))
			must(t, err)
			total += count
		}
		return total
	}
	// There are enough points that it cannot finish first.
	p := newMachine(t, nodes.Addrs()...).start("bench", "--processes", "2", "--callers", "16,14,12,10,8,6", "--duration", "1s")
	if !soon(func() bool { return keys() > 3 }) {
		t.Fatalf("no lock was taken:\n%s", p.output())
	}
	// As a terminal does: to the workers too.
	must(t, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGINT))
	p.exits(exitSignal + int(syscall.SIGINT))
	if left := keys(); left > 0 {
		t.Errorf("%d keys are left", left)
	}
}
