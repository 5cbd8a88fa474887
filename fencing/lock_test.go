package fencing_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

func connectLock(t *testing.T, nodes []string) *quorum.Client {
	// No node fails in these tests, so one that is silent has only stalled.
	client, err := quorum.New(nodes, quorum.WithNodeTimeout(time.Minute), quorum.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	t.Cleanup(func() { must(t, client.Close()) })
	return client
}

func startLock(t *testing.T) (client *quorum.Client, nodes []string) {
	for range 3 {
		nodes = append(nodes, miniredis.RunT(t).Addr())
	}
	client = connectLock(t, nodes)
	must(t, client.Bootstrap(t.Context()))
	return client, nodes
}

func TestOuterHolderWritesAfterANestedOne(t *testing.T) {
	client, _ := startLock(t)
	forEachEngine(t, func(t *testing.T, s *sqlStore) {
		var sold int64
		sell := func(ctx context.Context, lease *quorum.Lease) error {
			return s.guard.Do(ctx, "stock", lease.Token(), func(tx *sql.Tx) (err error) {
				sold, err = s.add(ctx, tx, "stock", 1)
				return err
			})
		}
		must(t, client.Do(t.Context(), "stock", func(ctx context.Context, outer *quorum.Lease) error {
			must(t, client.Do(ctx, "stock", sell))
			return sell(ctx, outer)
		}))
		wantEqual(t, "sold", sold, 2)
	})
}

func TestRetiringAtTheTokenFloorShutsOutNoLaterHolder(t *testing.T) {
	client, _ := startLock(t)
	ctx := t.Context()
	var guard fencing.Guard
	var last fencing.Token
	use := func(name string) {
		must(t, client.Do(ctx, name, func(_ context.Context, lease *quorum.Lease) error {
			last = lease.Token()
			return guard.Do(name, last, nothing)
		}))
	}
	for range 10 {
		use("busy") // runs ahead of the other names
	}

	floor, err := client.TokenFloor(ctx)
	must(t, err)
	must(t, guard.Retire(floor))

	wantEqual(t, "marks", guard.MarkCount(), 0)
	wantError(t, guard.Do("busy", last-1, nothing), fencing.ErrStale)
	for i := range 10 {
		use(fmt.Sprint("order:", i))
	}
}
