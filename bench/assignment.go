package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorumlock/quorumlock/quorum"
)

// assignment is the client that a suite wants, in this process or in a worker.
type assignment struct {
	Nodes  Nodes
	Local  bool // the suite started the nodes, so they are plain TCP
	Leases int  // if any, the client holds that many and its callers renew them
}

// WorkForSuite is the body of a [Suite]'s Worker command. The suite sends the
// addresses, prefix and credentials; own has the fields that cannot be sent.
func WorkForSuite(ctx context.Context, input io.Reader, output io.Writer, own Nodes) error {
	return Work(ctx, input, output, func(a assignment) (Subject, error) {
		a.Nodes.Options = own.Options
		if !a.Local {
			a.Nodes.TLS, a.Nodes.Dial = own.TLS, own.Dial
		}
		return a.open(ctx)
	})
}

func (a assignment) open(ctx context.Context) (Subject, error) {
	client, err := a.Nodes.Client(CountRoundTrips())
	if err != nil {
		return nil, err
	}
	if a.Leases == 0 {
		return Quorumlock{client}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	r := renewer{client, make(chan *quorum.Lease, a.Leases)}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(256)
	for range a.Leases {
		group.Go(func() error {
			lease, err := client.Acquire(ctx, "renewed:"+rand.Text())
			r.idle <- lease
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return r, nil
}

// renewer makes a renewal the first half of a cycle, and nothing the second,
// so that renewals are paced and timed as acquires are.
type renewer struct {
	io.Closer
	idle chan *quorum.Lease // at least one for each caller
}

func (r renewer) Acquire(ctx context.Context, _ string) (Lock, error) {
	lease := <-r.idle
	defer func() { r.idle <- lease }()
	return noLock{}, lease.Extend(ctx)
}

type noLock struct{}

func (noLock) Release(context.Context) error { return nil }
