package simulation

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/quorum"
	"github.com/quorumlock/quorumlock/script"
)

// servesWithin allows for a blind wait, a dead waiter's ticket and a dial that hangs.
const servesWithin = quorum.DefaultTTL + script.TicketLife + 7*time.Second

// run is a schedule being played in a world.
type run struct {
	*world
	*schedule
	effects sync.WaitGroup

	launching  sync.Mutex
	blindSpots []func() // each ends one
}

// play runs a schedule and returns the counts of what happened.
func play(t *testing.T, s *schedule, showTrace bool) map[string]int {
	r := &run{world: newWorld(t, s.nodes, s.seed), schedule: s}
	r.prepare()

	var callers sync.WaitGroup
	for _, c := range s.callers {
		callers.Go(func() { r.work(c) })
	}
	done := make(chan struct{})
	go func() {
		callers.Wait()
		close(done)
	}()
	r.inject(done)
	r.effects.Wait()

	r.log("the faults stop")
	for _, end := range r.blindSpots {
		end()
	}
	r.must(r.cluster.Heal())
	r.checkServes()
	r.countRecoveries()
	r.finish(showTrace)
	return r.counts
}

func (r *run) prepare() {
	for i, node := range r.cluster.Nodes() {
		r.must(node.JumpClock(r.offsets[i]))
	}
	switch r.beginning {
	case bootstrapped:
		r.bootstrap()
	case longIdle:
		time.Sleep(time.Minute)
	}
	for _, node := range r.bumps {
		for _, lock := range []string{mainLock, pool} {
			claim := script.NewClaim(lock, "failed:1", script.Exclusive, "")
			command, args := script.NewSpace("").Batch(nil, false, 1, []script.Step{claim.Acquire(ms, ""), claim.Release()})
			_, err := r.cluster.Node(node).Do(command, args...)
			r.must(err)
		}
	}
	time.Sleep(2 * ms)
	for _, node := range r.cluster.Nodes() {
		r.must(node.Snapshot())
	}
}

// launch starts a process with a clock and latencies of its own.
func (r *run) launch(blindSpot []int) *process {
	r.launching.Lock()
	defer r.launching.Unlock()
	d := dice{Rand: rand.New(rand.NewPCG(r.seed, uint64(1+len(r.blindSpots))))}
	// The protocol assumes that clocks part by at most 1%.
	p := r.start(pick(d, -0.01, 0, 0.01), quorum.WithNodeTimeout(r.timeout))
	p.faults.JumpClock(d.span(ms, time.Second))
	for node := range r.nodes {
		latency := d.span(100*time.Microsecond, 700*time.Microsecond)
		p.faults.Disturb(cluster.LinkFault{RequestDelay: latency, ReplyDelay: latency, Jitter: latency / 2}, node)
	}
	r.blindSpots = append(r.blindSpots, p.refuse(blindSpot...))
	return p
}

func (r *run) work(c caller) {
	var p *process
	for _, call := range c.calls {
		time.Sleep(call.think)
		if p != nil && c.oneShot {
			p.exit()
		}
		if p == nil || p.gone() {
			p = r.launch(c.blindSpot)
		}
		p.perform(call)
	}
}

// checkServes wants every node to serve again, and a lock for every process
// that lived through the faults.
func (r *run) checkServes() {
	living := r.living()
	if len(living) == 0 {
		living = append(living, r.launch(nil))
	}
	ctx, cancel := context.WithTimeout(context.Background(), servesWithin)
	defer cancel()
	for i, p := range living {
		if i == 0 {
			if err := p.WaitServing(ctx); err != nil {
				r.t.Errorf("liveness: %v after the faults stopped: %v", servesWithin, err)
			}
		}
		last := call{use: locking, patience: servesWithin, ttl: time.Second}
		if r.mix[0] == pooling {
			last.use = pooling
		}
		h, err := p.take(ctx, last, nil)
		if err == nil {
			err = h.Release(ctx)
		}
		if err != nil {
			r.t.Errorf("liveness: %v after the faults stopped: %v", p, err)
		}
	}
}

// countRecoveries reads from the nodes how they were last admitted.
func (r *run) countRecoveries() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, node := range r.cluster.Nodes() {
		meta, err := redis.StringMap(node.Do("HGETALL", script.NewSpace("").MetaKey()))
		r.must(err)
		floor, _ := redis.Int64([]byte(meta["floor"]), nil)
		switch {
		case meta["seed"] == "":
			r.counts["schedules with a restored node"] = 1
		case len(r.entries) > 0 && floor >= int64(r.entries[0].Token):
			r.counts["schedules with grants on both sides of a majority loss"] = 1
		case r.beginning != bootstrapped:
			r.counts["schedules seeded by first use"] = 1
		}
	}
}
