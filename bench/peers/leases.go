package main

import (
	"context"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorumlock/quorumlock/bench"
	"github.com/quorumlock/quorumlock/quorum"
)

// heldLeases takes that many leases of ours, and holds them while they renew.
func heldLeases(count int, hold time.Duration) measurement {
	const callers = 256
	return func(ctx context.Context, a *arena, s site) (*sample, error) {
		return withClients(s, 1, callers, func(subjects ...bench.Subject) (*sample, error) {
			client := subjects[0].(bench.Quorumlock).Client
			leases := make([]*quorum.Lease, count)
			before, start := liveBytes(), time.Now()
			bounded, cancel := context.WithTimeout(ctx, 2*time.Minute)
			defer cancel()
			var group errgroup.Group
			for caller := range callers {
				group.Go(func() (err error) {
					for i := caller; i < count && err == nil; i += callers {
						leases[i], err = client.Acquire(bounded, "lease:"+strconv.Itoa(i))
					}
					return err
				})
			}
			if err := group.Wait(); err != nil {
				return nil, err
			}
			f := figures{acquireRate: float64(count) / time.Since(start).Seconds(), lost: 0}

			own, servers, err := a.coresDuring(func() { pause(ctx, hold) })
			if err != nil {
				return nil, err
			}
			f[clientCores], f[serverCores] = own, servers
			f[leaseCPU] = (own + servers) / float64(count) * 1e6
			f[leaseBytes] = (liveBytes() - before) / float64(count)
			for _, lease := range leases {
				if lease.Err() != nil {
					f[lost]++
				}
			}
			return &sample{Figures: f}, ctx.Err()
		})
	}
}
