package bench_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"go.uber.org/goleak"

	"github.com/quorumlock/quorumlock/bench"
	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/quorum"
)

// The node timeout keeps a stall of a busy machine from being an outage.
var quiet = []quorum.Option{quorum.WithLogger(slog.New(slog.DiscardHandler)), quorum.WithNodeTimeout(20 * time.Second)}

// The test binary is its own worker, of either kind.
var (
	suiteWorker = []string{os.Args[0], "suite-worker"}
	fakeWorker  = []string{os.Args[0], "fake-worker"}
)

func TestMain(m *testing.M) {
	var err error
	switch ctx := context.Background(); os.Args[len(os.Args)-1] {
	case suiteWorker[1]:
		err = bench.WorkForSuite(ctx, os.Stdin, os.Stdout, bench.Nodes{Options: quiet})
	case fakeWorker[1]:
		err = bench.Work(ctx, os.Stdin, os.Stdout, func(complaint string) (bench.Subject, error) {
			if complaint != "" {
				return nil, errors.New(complaint)
			}
			return &fake{}, nil
		})
	default:
		goleak.VerifyTestMain(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// fake is a subject that does what its functions say, or else nothing.
type fake struct {
	acquire func(ctx context.Context, name string) error
	release func() error
}

func (f *fake) Acquire(ctx context.Context, name string) (bench.Lock, error) {
	if f.acquire == nil {
		return f, nil
	}
	return f, f.acquire(ctx, name)
}

func (f *fake) Release(context.Context) error {
	if f.release == nil {
		return nil
	}
	return f.release()
}

func (*fake) Close() error { return nil }

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func startNodes(t testing.TB, config cluster.Config) (*cluster.Cluster, bench.Nodes) {
	t.Helper()
	c, err := cluster.Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c, bench.Nodes{Addresses: c.Addrs(), Options: quiet}
}

func keysOf(t *testing.T, node *cluster.Node) []string {
	t.Helper()
	keys, err := redis.Strings(node.Do("KEYS", "*"))
	must(t, err)
	return keys
}
