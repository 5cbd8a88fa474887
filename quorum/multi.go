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

// AcquireAll is Acquire for several names. It waits for a name only while it
// holds none that sorts later, so callers cannot deadlock whatever order they
// give; that does not cover locks that they held already. On failure it holds none.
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
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	m, err := c.tryTogether(ctx, names, options)
	if err != nil && wait == waitForHolder && !errors.Is(err, ErrConfig) {
		err = m.waitFor(ctx, c, names[len(m.handles):], options)
	}
	if err = cmp.Or(m.Err(), err); err != nil {
		_ = m.Release(ctx)
		return nil, err
	}
	m.context = m.bind(context.WithoutCancel(ctx))
	return m, nil
}

// tryTogether asks for all names in one round trip, and keeps those before the
// first that fails.
func (c *Client) tryTogether(ctx context.Context, names []string, options []LockOption) (*MultiLease, error) {
	handles := make([]*handle, len(names))
	errs := together(len(names), func(i int) (err error) {
		handles[i], err = c.acquire(ctx, names[i], script.Exclusive, tryOnce, options)
		return err
	})
	failed := slices.Index(handles, nil)
	if failed < 0 {
		return &MultiLease{handles: handles}, nil
	}
	later := MultiLease{handles: slices.DeleteFunc(handles[failed:], func(h *handle) bool { return h == nil })}
	_ = later.Release(ctx)
	return &MultiLease{handles: handles[:failed]}, errs[failed]
}

// waitFor adds names one by one. Losing a lock ends the wait for the next.
func (m *MultiLease) waitFor(ctx context.Context, c *Client, names []string, options []LockOption) error {
	whileHeld, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	onEnd(lost, m.handles...)
	for _, name := range names {
		h, err := c.acquire(whileHeld, name, script.Exclusive, waitForHolder, options)
		if err != nil {
			return err
		}
		onEnd(lost, h)
		m.handles = append(m.handles, h)
	}
	return nil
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

func (m *MultiLease) each(ctx context.Context, call func(*handle, context.Context) error) error {
	return errors.Join(together(len(m.handles), func(i int) error { return call(m.handles[i], ctx) })...)
}

// together makes n calls at once, so that they share round trips.
func together(n int, call func(i int) error) []error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	return errs
}

func (m *MultiLease) bind(parent context.Context) context.Context {
	return bind(parent, m.handles...)
}
