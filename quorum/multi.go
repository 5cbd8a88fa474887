package quorum

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/script"
)

// MultiLease is an exclusive hold on several locks. It is lost when any is.
type MultiLease struct {
	handles []*handle // by name
	context context.Context
}

// AcquireAll is Acquire for several names. It takes them one by one in sorted
// order, so callers cannot deadlock whatever order they give, and on failure
// holds none. That does not cover locks that a caller held already.
func (c *Client) AcquireAll(ctx context.Context, names []string, options ...LockOption) (*MultiLease, error) {
	return c.acquireAll(ctx, names, waitForHolder, options)
}

// TryAcquireAll is TryAcquire for several names.
func (c *Client) TryAcquireAll(ctx context.Context, names []string, options ...LockOption) (*MultiLease, error) {
	return c.acquireAll(ctx, names, tryOnce, options)
}

// DoAll is Do for several names.
func (c *Client) DoAll(ctx context.Context, names []string, fn func(context.Context, *MultiLease) error, options ...LockOption) error {
	lease, err := c.AcquireAll(ctx, names, options...)
	if err != nil {
		return err
	}
	return run(ctx, c, lease, fn)
}

func (c *Client) acquireAll(ctx context.Context, names []string, wait waiting, options []LockOption) (*MultiLease, error) {
	if len(names) == 0 || len(names) > MaxNames {
		return nil, configError(opAcquire, "", "%d names are given; give from 1 to %d", len(names), MaxNames)
	}
	for _, name := range names {
		if _, err := c.key(opAcquire, name); err != nil {
			return nil, err
		}
	}
	m := new(MultiLease)
	// Losing one lock ends the wait for the next.
	whileHeld, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		h, err := c.acquire(whileHeld, name, script.Exclusive, wait, options)
		if err != nil {
			err = cmp.Or(m.Err(), err)
			_ = m.Release(ctx)
			return nil, err
		}
		onEnd(lost, h)
		m.handles = append(m.handles, h)
	}
	if err := m.Err(); err != nil {
		_ = m.Release(ctx)
		return nil, err
	}
	m.context = m.bind(context.WithoutCancel(ctx))
	return m, nil
}

// Token returns the fencing token of one name, or 0, which every guard
// refuses, for a name that is not held.
func (m *MultiLease) Token(name string) fencing.Token {
	at, found := slices.BinarySearchFunc(m.handles, name, func(h *handle, name string) int { return strings.Compare(h.Name(), name) })
	if !found {
		return 0
	}
	return fencing.Token(m.handles[at].hold.token)
}

// Context is Lease.Context for all the names.
func (m *MultiLease) Context() context.Context { return m.context }

// Err returns nil while every lock is held, and then why one is not.
func (m *MultiLease) Err() error {
	for _, h := range m.handles {
		if err := h.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Extend is Lease.Extend for all the names.
func (m *MultiLease) Extend(ctx context.Context) error { return m.each(ctx, (*handle).Extend) }

// Release is Lease.Release for all the names.
func (m *MultiLease) Release(ctx context.Context) error { return m.each(ctx, (*handle).Release) }

// each runs the calls together, so that they share round trips.
func (m *MultiLease) each(ctx context.Context, call func(*handle, context.Context) error) error {
	errs := make([]error, len(m.handles))
	var calls sync.WaitGroup
	for i, h := range m.handles {
		calls.Go(func() { errs[i] = call(h, ctx) })
	}
	calls.Wait()
	return errors.Join(errs...)
}

func (m *MultiLease) bind(parent context.Context) context.Context {
	return bind(parent, m.handles...)
}
