//go:build unix

package main

import (
	"bufio"
	"os"
	"syscall"
	"testing"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/chaos/cluster"
)

func keysOnAll(t *testing.T, nodes *cluster.Cluster) (total int) {
	t.Helper()
	for _, node := range nodes.Nodes() {
		count, err := redis.Int(node.Do("DBSIZE"))
		must(t, err)
		total += count
	}
	return total
}

// As in quorumlock bench 2>&1 | head -1.
func TestBenchLeavesNothingWhenItsReaderGoes(t *testing.T) {
	t.Parallel()
	nodes := blankNodes(t, cluster.Config{Nodes: 1})
	reader, writer, err := os.Pipe()
	must(t, err)
	cmd := newMachine(t, nodes.Addrs()...).command("bench", "--callers", "1", "--duration", "100ms")
	cmd.Stdout, cmd.Stderr = writer, writer
	must(t, cmd.Start())
	must(t, writer.Close())
	_, err = bufio.NewReader(reader).ReadString('\n')
	must(t, err)
	must(t, reader.Close())
	err = cmd.Wait()
	if left := keysOnAll(t, nodes); left > 0 {
		t.Errorf("%d keys are left after %v", left, err)
	}
}

func TestBenchLeavesNothingAfterCtrlC(t *testing.T) {
	t.Parallel()
	nodes := blankNodes(t, cluster.Config{Nodes: 3})
	// There are enough points that it cannot finish first.
	p := newMachine(t, nodes.Addrs()...).start("bench", "--processes", "2", "--callers", "16,14,12,10,8,6", "--duration", "1s")
	if !soon(func() bool { return keysOnAll(t, nodes) > 3 }) {
		t.Fatalf("no lock was taken:\n%s", p.output())
	}
	// As a terminal does: to the workers too.
	must(t, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGINT))
	p.exits(exitSignal + int(syscall.SIGINT))
	if left := keysOnAll(t, nodes); left > 0 {
		t.Errorf("%d keys are left", left)
	}
}
