package quorum

import (
	"context"
	"errors"
)

// reentryKey finds, in a context, the lease that a call would re-enter.
type reentryKey struct {
	client *Client
	name   string
}

// leaseContext ends with any of its leases, and re-enters them.
type leaseContext struct {
	context.Context
	handles []*handle
}

// bind returns a context that ends with parent or with any of the leases.
func bind(parent context.Context, handles ...*handle) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	onEnd(cancel, handles...)
	return &leaseContext{ctx, handles}
}

func (l *handle) bind(parent context.Context) context.Context { return bind(parent, l) }

// onEnd has cancel called when any of the leases ends, or now if one has.
func onEnd(cancel context.CancelCauseFunc, handles ...*handle) {
	for _, l := range handles {
		l.hold.mu.Lock()
		l.cancels = append(l.cancels, cancel)
		l.hold.mu.Unlock()
		if err := l.Err(); err != nil {
			cancel(err)
		}
	}
}

func (c *leaseContext) Value(key any) any {
	if key, ok := key.(reentryKey); ok {
		for _, l := range c.handles {
			// A lost lease is found too, so that re-entering it fails.
			if key == (reentryKey{l.hold.client, l.hold.name}) && !errors.Is(l.Err(), ErrReleased) {
				return l
			}
		}
	}
	return c.Context.Value(key)
}

// Err reads the clock, for a holder that wakes from a pause before the watchdog.
func (c *leaseContext) Err() error {
	for _, l := range c.handles {
		if c.Context.Err() == nil {
			_ = l.hold.failure()
		}
	}
	return c.Context.Err()
}
