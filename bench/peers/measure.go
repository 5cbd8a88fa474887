package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorumlock/quorumlock/bench"
	"github.com/quorumlock/quorumlock/chaos/cluster"
)

// measurement takes one sample of the subject at a site, and closes its clients.
type measurement func(context.Context, *arena, site) (*sample, error)

// load is a closed loop on distinct names.
func (a *arena) load(s site, callers int) bench.Load {
	return bench.Load{Callers: callers, Warmup: a.duration / 3, Duration: a.duration, Name: s.lockName("lock")}
}

// withClients opens clients that share the callers, and closes them after use.
func withClients(s site, clients, callers int, use func(...bench.Subject) (*sample, error)) (_ *sample, err error) {
	s.Callers = callers / clients
	subjects := make([]bench.Subject, clients)
	each := func(do func(i int) error) error {
		var group errgroup.Group
		group.SetLimit(32)
		for i := range subjects {
			group.Go(func() error { return do(i) })
		}
		return group.Wait()
	}
	defer func() {
		err = errors.Join(err, each(func(i int) error {
			if subjects[i] == nil {
				return nil
			}
			return subjects[i].Close()
		}))
	}()
	if err := each(func(i int) error {
		subject, err := openSite(s)
		if err == nil {
			subjects[i] = subject
		}
		return err
	}); err != nil {
		return nil, err
	}
	return use(subjects...)
}

func run(ctx context.Context, load bench.Load, subjects ...bench.Subject) (*sample, error) {
	result, err := bench.Run(ctx, load, subjects...)
	if err != nil {
		return nil, err
	}
	return sampleOf(result)
}

// runCosted is run, with the processor time of a cycle.
func (a *arena) runCosted(ctx context.Context, s site, load bench.Load, clients int) (*sample, error) {
	return withClients(s, clients, load.Callers, func(subjects ...bench.Subject) (_ *sample, err error) {
		connecting := &sample{}
		if load.Contended && s.Subject == ours {
			// As a peer's pool is filled: ours connects and subscribes in its first wait.
			first := load
			first.Warmup, first.Duration = 0, a.duration/3
			if connecting, err = run(ctx, first, subjects...); err != nil {
				return nil, err
			}
		}
		var (
			meter           errgroup.Group
			client, servers float64
		)
		closes := time.Now().Add(load.Warmup + load.Duration)
		meter.Go(func() (err error) {
			pause(ctx, load.Warmup)
			client, servers, err = a.coresDuring(func() { pause(ctx, time.Until(closes)) })
			return err
		})
		result, err := run(ctx, load, subjects...)
		if err := errors.Join(err, meter.Wait()); err != nil {
			return nil, err
		}
		result.addFaults(connecting)
		if cycles := result.Figures[throughput]; cycles > 0 {
			result.Figures[clientCPU] = client / cycles * 1e6
			if s.Subject != etcdMutex {
				result.Figures[serverCPU] = servers / cycles * 1e6
				result.Figures[totalCPU] = (client + servers) / cycles * 1e6
			}
		}
		return result, nil
	})
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func distinctNames(callers int) measurement {
	return func(ctx context.Context, a *arena, s site) (*sample, error) {
		return a.runCosted(ctx, s, a.load(s, callers), 1)
	}
}

func fromProcesses(processes, callers int) measurement {
	return func(ctx context.Context, a *arena, s site) (*sample, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		s.Callers, s.CountRoundTrips = callers/processes, true
		result, err := bench.RunProcesses(ctx, a.load(s, callers), processes, []string{self, workerArgument}, s)
		if err != nil {
			return nil, err
		}
		return sampleOf(result)
	}
}

// oneCaller measures latency and the PING floor through the same links.
func oneCaller(delay time.Duration) measurement {
	return func(ctx context.Context, a *arena, s site) (*sample, error) {
		load := a.load(s, 1)
		if delay > 0 {
			links := a.nodes.NewClient()
			links.Delay(delay)
			s.dial = links.Dial
			load.Warmup += 8 * delay // connecting takes several round trips
		}
		result, err := withClients(s, 1, 1, func(subjects ...bench.Subject) (*sample, error) {
			return run(ctx, load, subjects...)
		})
		if err != nil || s.Subject != ours {
			return result, err
		}
		network, err := bench.Probe(ctx, s.nodes(), a.duration)
		if err != nil {
			return nil, err
		}
		result.Figures[floor] = microseconds(network.Floor.Percentile(50))
		return result, nil
	}
}

// contention gives each caller a client of its own, as if on another machine.
func contention(clients, durations int, between time.Duration) measurement {
	return func(ctx context.Context, a *arena, s site) (*sample, error) {
		load := a.load(s, clients)
		load.Contended, load.Hold, load.Pause = true, time.Millisecond, between
		load.Duration *= time.Duration(durations)
		load.Warmup, load.Grace = load.Duration/3, 30*time.Second
		return a.runCosted(ctx, s, load, clients)
	}
}

// fault is what happens to a node.
type fault func(*cluster.Node) error

// strike hits the first two nodes, which a new client of ours prefers.
func (f fault) strike(a *arena) error { return errors.Join(f(a.nodes.Node(0)), f(a.nodes.Node(1))) }

// latencyAfter measures one client before and straight after the fault, with no
// second warm-up, so the time that it takes to notice is in the tail.
func latencyAfter(f fault) measurement {
	return func(ctx context.Context, a *arena, s site) (*sample, error) {
		return withClients(s, 1, 1, func(subjects ...bench.Subject) (*sample, error) {
			load := a.load(s, 1)
			load.Grace = time.Second
			healthy, err := run(ctx, load, subjects...)
			if err != nil {
				return nil, err
			}
			if err := f.strike(a); err != nil {
				return nil, err
			}
			load.Warmup, load.Name = 0, load.Name+"-after"
			result, err := run(ctx, load, subjects...)
			if err != nil {
				return nil, err
			}
			result.addFaults(healthy)
			if latency, ok := healthy.Figures[p50]; ok {
				result.Figures[healthyP50] = latency
			}
			return result, a.nodes.Heal()
		})
	}
}

// memoryAfter reads the client's memory after each of several spells of load.
func memoryAfter(f fault) measurement {
	const callers, spells = 16, 8
	return func(ctx context.Context, a *arena, s site) (*sample, error) {
		return withClients(s, 1, callers, func(subjects ...bench.Subject) (*sample, error) {
			load := a.load(s, callers)
			load.Warmup, load.Duration = 0, 2*a.duration
			before, err := run(ctx, load, subjects...)
			if err != nil {
				return nil, err
			}
			total := &sample{Figures: figures{}}
			total.addFaults(before)
			healthy := liveBytes()
			if err := f.strike(a); err != nil {
				return nil, err
			}
			for range spells {
				spell, err := run(ctx, load, subjects...)
				if err != nil {
					return nil, err
				}
				total.Figures[throughput] += spell.Figures[throughput] / spells
				total.addFaults(spell)
				total.GrowthKB = append(total.GrowthKB, (liveBytes()-healthy)/1e3)
			}
			total.Figures[peakGrowth], total.Figures[lastGrowth] = slices.Max(total.GrowthKB), total.GrowthKB[spells-1]
			return total, a.nodes.Heal()
		})
	}
}
