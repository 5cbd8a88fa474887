package quorum

import (
	"context"
	"errors"
	"fmt"

	"github.com/quorumlock/quorumlock/script"
)

// Do waits for the lock, calls fn, and releases the lock after fn returns or
// panics, and not before. The context that fn gets ends with ctx or when the
// lock is lost, and re-enters the lock when passed to another call.
//
// Do returns fn's error, joined with one that matches ErrLost if the lease
// ended before fn did. If only the release fails, the lock expires by itself
// and Do logs that instead of reporting finished work as failed.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context, *Lease) error, options ...LockOption) error {
	lease, err := c.Acquire(ctx, name, options...)
	if err != nil {
		return err
	}
	return run(ctx, c, lease, fn)
}

// Acquire waits for the lock, in arrival order and through outages, for as long
// as ctx allows. The context bounds the wait, not the hold. If it comes from a
// lease on this name, Acquire re-enters that lease and keeps its terms.
func (c *Client) Acquire(ctx context.Context, name string, options ...LockOption) (*Lease, error) {
	return asLease(c.acquire(ctx, name, script.Exclusive, waitForHolder, options))
}

// TryAcquire is Acquire that does not wait: it fails with ErrHeld or ErrNoQuorum.
func (c *Client) TryAcquire(ctx context.Context, name string, options ...LockOption) (*Lease, error) {
	return asLease(c.acquire(ctx, name, script.Exclusive, tryOnce, options))
}

type waiting bool

const (
	waitForHolder waiting = true
	tryOnce       waiting = false
)

// acquire is the one way to a lease, in any mode.
func (c *Client) acquire(ctx context.Context, name string, mode script.Mode, wait waiting, options []LockOption) (*handle, error) {
	key, err := c.key(opAcquire, name)
	if err != nil {
		return nil, err
	}
	terms, err := c.terms(opAcquire, name, options)
	if err != nil {
		return nil, err
	}
	if err := c.enter(opAcquire, name); err != nil {
		return nil, err
	}
	defer c.calls.Done()
	if outer, ok := ctx.Value(reentryKey{c, name}).(*handle); ok {
		return outer.reenter(ctx, mode, wait)
	}
	if ctx.Err() != nil {
		return nil, interrupted(ctx, opAcquire, name, nil)
	}

	var (
		q        = request{client: c, name: name, key: key, mode: mode, terms: terms, waits: wait}
		arrival  = c.now()
		h        *hold
		obstacle *Error
	)
	if wait {
		h, obstacle = q.wait(ctx, arrival)
	} else {
		h, obstacle = q.try(ctx)
	}
	event := Event{Kind: EventAcquire, Name: name, RoundTrips: q.roundTrips}
	if h == nil {
		event.Err = c.gaveUp(ctx, opAcquire, name, obstacle)
	} else {
		event.Token = h.token
	}
	if c.observer != nil {
		event.Duration = c.now().Sub(arrival)
		c.observer(ctx, event)
	}
	if h == nil {
		return nil, event.Err
	}
	return &h.first, nil
}

// gaveUp returns the error of a call that stopped at an obstacle.
func (c *Client) gaveUp(ctx context.Context, op, name string, obstacle *Error) error {
	switch {
	case c.isClosing():
		return &Error{Op: op, Name: name, Err: ErrClosed}
	case ctx.Err() != nil && !errors.Is(obstacle, ErrConfig):
		return interrupted(ctx, op, name, obstacle)
	}
	return obstacle
}

// holding is any kind of lease.
type holding interface {
	bind(context.Context) context.Context
	Release(context.Context) error
}

// run calls fn under a lease and then releases it.
func run[L holding](ctx context.Context, c *Client, lease L, fn func(context.Context, L) error) (err error) {
	defer func() {
		switch failure := lease.Release(ctx); {
		case failure == nil, errors.Is(failure, ErrLost) && errors.Is(err, ErrLost):
		case !errors.Is(failure, ErrLost):
			c.logger.WarnContext(ctx, "quorumlock: a release failed, so the lock stays until it expires", "cause", failure)
		case err == nil:
			err = failure
		default:
			err = fmt.Errorf("%w; %w", err, failure)
		}
	}()
	return fn(lease.bind(ctx), lease)
}
