// Package chaostest gives a test a ready cluster and clients to break.
package chaostest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/chaos/internal/provision"
	"github.com/quorumlock/quorumlock/quorum"
)

// Client is a lock client that runs as if in a process of its own.
type Client struct {
	*quorum.Client
	// Faults partitions, delays, skews or pauses this client alone.
	Faults *cluster.Client
}

// Start returns five embedded nodes that are all serving, and that many
// clients with the options. Everything is closed when the test ends.
func Start(t testing.TB, clients int, options ...quorum.Option) (*cluster.Cluster, []*Client) {
	t.Helper()
	return StartCluster(t, cluster.Config{}, clients, options...)
}

// StartCluster is Start for another kind of cluster: real servers, or nodes in
// memory for testing/synctest.
func StartCluster(t testing.TB, config cluster.Config, clients int, options ...quorum.Option) (*cluster.Cluster, []*Client) {
	t.Helper()
	nodes, err := cluster.Start(config)
	if err != nil {
		t.Fatalf("starting the cluster: %v", err)
	}
	t.Cleanup(func() {
		if err := nodes.Close(); err != nil {
			t.Errorf("stopping the cluster: %v", err)
		}
	})

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	admin := NewClient(t, nodes, options...)
	defer admin.Close() // or it would go on recovering nodes behind the test's back
	if err := provision.Cluster(ctx, admin.Client); err != nil {
		t.Fatalf("bootstrapping the cluster: %v", err)
	}

	started := make([]*Client, clients)
	for i := range started {
		started[i] = NewClient(t, nodes, options...)
	}
	return nodes, started
}

// NewClient adds a client, which logs to the test's output and is healed and
// closed when the test ends.
func NewClient(t testing.TB, nodes *cluster.Cluster, options ...quorum.Option) *Client {
	t.Helper()
	faults := nodes.NewClient()
	client, err := quorum.New(nodes.Addrs(), append([]quorum.Option{
		quorum.WithDialer(faults.Dial), quorum.WithClock(faults.Now),
		quorum.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil))),
	}, options...)...)
	if err != nil {
		t.Fatalf("making a client: %v", err)
	}
	t.Cleanup(func() {
		faults.Heal()
		if err := client.Close(); err != nil {
			t.Errorf("closing a client: %v", err)
		}
	})
	return &Client{client, faults}
}
