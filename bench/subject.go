package bench

import (
	"context"
	"sync/atomic"

	"github.com/quorumlock/quorumlock/quorum"
)

// Subject is one client of a lock library. It is safe for concurrent use.
type Subject interface {
	// Acquire waits for the lock until ctx ends.
	Acquire(ctx context.Context, name string) (Lock, error)
	Close() error
}

// Lock is a held lock.
type Lock interface {
	Release(ctx context.Context) error
}

// Quorumlock is this project's client as a Subject.
type Quorumlock struct{ *quorum.Client }

// Acquire is the client's Acquire.
func (q Quorumlock) Acquire(ctx context.Context, name string) (Lock, error) {
	lease, err := q.Client.Acquire(ctx, name)
	if err != nil {
		return nil, err
	}
	return lease, nil
}

type roundTripsKey struct{}

// CountRoundTrips makes a client tell [Run] how many round trips each grant
// took. It takes the place of any other observer.
func CountRoundTrips() quorum.Option {
	return quorum.WithObserver(func(ctx context.Context, event quorum.Event) {
		if event.Kind != quorum.EventAcquire {
			return
		}
		if roundTrips, ok := ctx.Value(roundTripsKey{}).(*atomic.Int64); ok {
			roundTrips.Store(int64(event.RoundTrips))
		}
	})
}
