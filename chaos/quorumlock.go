package chaos

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/quorumlock/quorumlock/chaos/history"
	"github.com/quorumlock/quorumlock/chaos/internal/provision"
	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

// Quorumlock returns this module's lock as a subject. The options apply to
// every client, after the run's own.
func Quorumlock(options ...quorum.Option) Subject { return quorumSubject(options) }

type quorumSubject []quorum.Option

func (quorumSubject) Name() string { return "quorumlock" }

func (s quorumSubject) Prepare(ctx context.Context, process Process) error {
	client, err := s.newClient(process)
	if err != nil {
		return err
	}
	return errors.Join(provision.Cluster(ctx, client), client.Close())
}

func (s quorumSubject) Connect(process Process) (Locker, error) {
	client, err := s.newClient(process)
	return quorumLocker{client}, err
}

func (s quorumSubject) newClient(process Process) (*quorum.Client, error) {
	return quorum.New(process.Addrs, append([]quorum.Option{
		quorum.WithDialer(process.Dial), quorum.WithClock(process.Now), quorum.WithTTL(process.TTL),
		quorum.WithLogger(slog.New(slog.DiscardHandler)),
	}, s...)...)
}

type quorumLocker struct{ *quorum.Client }

func (l quorumLocker) Acquire(ctx context.Context, request Request) (Lease, error) {
	switch request.Mode {
	case history.Shared:
		lease, err := l.AcquireRead(ctx, request.Lock)
		if err != nil {
			return Lease{}, err
		}
		return Lease{fencing.Token(lease.Token()), 0, anyLeft(lease.Remaining), lease.Release}, nil
	case history.Slot:
		lease, err := l.Semaphore(request.Lock, request.Slots).Acquire(ctx)
		if err != nil {
			return Lease{}, err
		}
		return Lease{lease.Token().Token, lease.Token().Slot, anyLeft(lease.Remaining), lease.Release}, nil
	case history.Leader:
		leadership, err := l.Election(request.Lock).Campaign(ctx, "candidate")
		if err != nil {
			return Lease{}, err
		}
		return Lease{leadership.Term(), 0, anyLeft(leadership.Remaining), leadership.Resign}, nil
	default:
		lease, err := l.Client.Acquire(ctx, request.Lock)
		if err != nil {
			return Lease{}, err
		}
		return Lease{lease.Token(), 0, anyLeft(lease.Remaining), lease.Release}, nil
	}
}

func anyLeft(remaining func() time.Duration) func() bool {
	return func() bool { return remaining() > 0 }
}
