package main

import (
	"context"

	"github.com/go-redsync/redsync/v4"

	"github.com/quorumlock/quorumlock/quorum"
)

// The two halves of the migration guide's example, here to be compiled.
var _, _ = sellWithRedsync, sellWithQuorumlock

func sellWithRedsync(ctx context.Context, rs *redsync.Redsync, sell func(context.Context) error) error {
	mutex := rs.NewMutex("stock:42")
	if err := mutex.LockContext(ctx); err != nil {
		return err
	}
	defer func() { _, _ = mutex.UnlockContext(ctx) }()
	return sell(ctx)
}

func sellWithQuorumlock(ctx context.Context, client *quorum.Client, sell func(context.Context) error) error {
	return client.Do(ctx, "stock:42", func(ctx context.Context, _ *quorum.Lease) error {
		return sell(ctx) // ctx ends if the lock is lost
	})
}
