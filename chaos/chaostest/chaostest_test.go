package chaostest_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/quorumlock/quorumlock/chaos/chaostest"
	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/quorum"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPausedHolderIsReplaced(t *testing.T) {
	nodes, clients := chaostest.Start(t, 2, quorum.WithTTL(time.Second))
	if err := nodes.Node(0).Kill(); err != nil {
		t.Fatal(err)
	}
	first, err := clients[0].Acquire(t.Context(), "stock:42")
	if err != nil {
		t.Fatal(err)
	}
	clients[0].Faults.Pause()
	second, err := clients[1].Acquire(t.Context(), "stock:42")
	if err != nil {
		t.Fatal(err)
	}
	clients[0].Faults.Resume()
	if !errors.Is(first.Err(), quorum.ErrLost) || second.Token() <= first.Token() {
		t.Errorf("the first lease says %v; tokens %d, then %d", first.Err(), first.Token(), second.Token())
	}
}

func TestClusterIsReadyAtOnceAndCleansUpAfterFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		nodes, clients := chaostest.StartCluster(t, cluster.Config{Nodes: 3, InMemory: true}, 1)
		if _, err := clients[0].TryAcquire(t.Context(), "a"); err != nil || time.Since(began) > time.Second {
			t.Fatalf("after %v: %v", time.Since(began), err)
		}
		clients[0].Faults.Partition()
		clients[0].Faults.Pause()
		if err := nodes.Node(0).Freeze(); err != nil {
			t.Fatal(err)
		}
	})
}
