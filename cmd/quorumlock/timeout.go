package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quorumlock/quorumlock/quorum"
)

// firstExplanation is how long a command waits before it says why.
const firstExplanation = 500 * time.Millisecond

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// within limits a wait, unless the timeout is zero.
func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// explainTimeout restates a wait that ran out in the words of the command line.
func explainTimeout(err error, timeout time.Duration) error {
	var failure *quorum.Error
	if !errors.Is(err, context.DeadlineExceeded) || !errors.As(err, &failure) {
		return err
	}
	obstacle := quorum.ErrNoQuorum
	if errors.Is(err, quorum.ErrHeld) {
		obstacle = quorum.ErrHeld
	}
	restated := *failure
	restated.Err = fmt.Errorf("gave up after %v: %w", timeout, obstacle)
	return &restated
}
