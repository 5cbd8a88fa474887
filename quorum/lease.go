package quorum

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/script"
)

// Lease is an exclusive hold on a lock. It is safe for concurrent use. Once it
// has ended it never becomes valid again.
type Lease struct{ *handle }

func asLease(h *handle, err error) (*Lease, error) {
	if err != nil {
		return nil, err
	}
	return &Lease{h}, nil
}

// Token returns the fencing token, which is larger than that of every earlier
// grant of this name. Re-entry keeps it.
func (l *Lease) Token() fencing.Token { return fencing.Token(l.hold.token) }

// handle is one entry into a hold, and what every kind of lease has in common.
type handle struct {
	hold     *hold
	values   context.Context // of the call that acquired it
	released atomic.Bool     // and not lost before that

	// Guarded by hold.mu.
	cancels []context.CancelCauseFunc
	context context.Context
}

// Name returns the lock's name.
func (l *handle) Name() string { return l.hold.name }

// Err returns nil while the lease is valid, and then an error that matches
// ErrLost or ErrReleased. It reads the clock, so it is right straight after a pause.
func (l *handle) Err() error {
	_, err := l.remaining()
	return err
}

// Remaining returns how long the lease stays valid if no renewal succeeds, and
// 0 once it has ended.
func (l *handle) Remaining() time.Duration {
	left, _ := l.remaining()
	return left
}

func (l *handle) remaining() (time.Duration, error) {
	if l.released.Load() {
		return 0, ErrReleased
	}
	return l.hold.remaining()
}

// Context returns a context that ends when the lease does, with Err as its
// cause. It has the values of the context that acquired the lease. Any
// goroutine that passes it to Acquire or Do re-enters the lock.
func (l *handle) Context() context.Context {
	h := l.hold
	h.mu.Lock()
	ctx := l.context
	h.mu.Unlock()
	if ctx != nil {
		return ctx
	}
	ctx = l.bind(context.WithoutCancel(l.values))
	h.mu.Lock()
	defer h.mu.Unlock()
	if l.context == nil {
		l.context = ctx
	}
	return l.context
}

// Extend renews the lease now, for one TTL. If it fails with ErrNoQuorum the
// lease is still valid for what Remaining says.
func (l *handle) Extend(ctx context.Context) error {
	if err := l.Err(); err != nil {
		return err
	}
	_, err := l.hold.extend(ctx, "extend", tryOnce)
	return err
}

// Release ends the lease and, unless an outer or inner entry still holds the
// lock, frees it. It works when ctx is already cancelled, and does nothing the
// second time. ErrLost means that the lease had ended before; ErrNoQuorum, that
// the lock may stay until the nodes are back or it expires.
func (l *handle) Release(ctx context.Context) error {
	h := l.hold
	ended := h.failure()
	h.mu.Lock()
	at := slices.Index(h.handles, l)
	if at < 0 {
		h.mu.Unlock()
		return nil
	}
	l.released.Store(!errors.Is(h.err, ErrLost))
	cancels := l.cancels
	h.handles = slices.Delete(h.handles, at, at+1)
	last := len(h.handles) == 0
	h.mu.Unlock()
	for _, cancel := range cancels {
		cancel(ErrReleased)
	}

	switch {
	case last:
		return h.release()
	case ended == nil:
		return h.recordDepth(ctx)
	case errors.Is(ended, ErrLost):
		return ended
	}
	return nil
}

// reenter adds an entry to the hold, once a renewal has recorded it. A failure
// undoes nothing on the nodes.
func (l *handle) reenter(ctx context.Context, mode script.Mode, wait waiting) (*handle, error) {
	h := l.hold
	if err := h.failure(); err != nil {
		return nil, err
	}
	_, wantedSize := mode.Slot()
	_, heldSize := h.mode.Slot()
	if wantedSize != heldSize || mode == script.Exclusive && h.mode == script.Shared {
		return nil, configError(opAcquire, h.name, "the context holds this lock in a mode that cannot be upgraded; release it first")
	}
	if ctx.Err() != nil {
		return nil, interrupted(ctx, opAcquire, h.name, nil)
	}

	inner := &handle{hold: h, values: ctx}
	h.mu.Lock()
	held := len(h.handles) > 0
	if held {
		h.handles = append(h.handles, inner)
	}
	h.mu.Unlock()
	if !held {
		return nil, &Error{Op: opAcquire, Name: h.name, Err: ErrReleased}
	}
	if _, err := h.extend(ctx, opAcquire, wait); err != nil {
		// With a context that has ended, the lower depth is sent but not awaited.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = inner.Release(ended)
		return nil, err
	}
	return inner, nil
}
