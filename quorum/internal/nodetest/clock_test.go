package nodetest

import (
	"errors"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/internal/testenv"
	"github.com/quorumlock/quorumlock/quorum"
)

const year = 365 * 24 * time.Hour

func withMovableClocks(t *testing.T, test scenario) {
	everywhere(t, func(t *testing.T, kind cluster.Config) {
		kind.Faketime, kind.Nodes = !kind.InMemory, 1
		trial, err := cluster.Start(kind)
		if errors.Is(err, errors.ErrUnsupported) {
			testenv.Missing(t, "libfaketime")
		}
		must(t, err)
		must(t, trial.Close())
		test(t, kind)
	})
}

func TestTokensGrowWhateverTheNodesClocksDo(t *testing.T) {
	withMovableClocks(t, func(t *testing.T, kind cluster.Config) {
		s := serving(t, kind, 3, 0)
		for node, step := range []time.Duration{-year, year, -time.Hour} {
			must(t, s.Node(node).JumpClock(step))
			p := s.client().cut((node + 1) % 3)
			p.cycle()
			must(t, p.Close())
		}
		s.restart(1)
		p := s.client()
		p.waitServing()
		p.cut(2).cycle()
	})
}

func TestForwardJumpOfOneNodeKeepsARenewedLeaseExclusive(t *testing.T) {
	inMemory(t, func(t *testing.T, kind cluster.Config) {
		s := serving(t, kind, 3, 0)
		holder := s.client()
		holder.waitServing()
		lease := holder.lock(quorum.WithTTL(time.Minute))
		eventually(t, "every node has the lease", func() bool {
			must(t, lease.Extend(bounded(t)))
			return s.hasLock(0) && s.hasLock(1) && s.hasLock(2)
		})
		must(t, s.Node(0).JumpClock(time.Hour))
		wantError(t, s.client().try(), quorum.ErrHeld)
		eventually(t, "the lease is back on the node", func() bool {
			must(t, lease.Extend(bounded(t)))
			return s.hasLock(0)
		})
	})
}

func TestBackwardJumpDoesNotStretchACooldown(t *testing.T) {
	withMovableClocks(t, func(t *testing.T, kind cluster.Config) {
		s := serving(t, kind, 3, 0)
		p := s.client()
		p.cycle()
		s.restart(0)
		p.restore(0)
		for node := range 3 {
			must(t, s.Node(node).JumpClock(-time.Hour))
		}
		p.waitServing()
		p.cut(1).cycle()
	})
}

func TestOneWildClockDoesNotSetTheTokens(t *testing.T) {
	for name, step := range map[string]time.Duration{"ahead": 10 * year, "behind": -10 * year} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, kind cluster.Config) {
				s := serving(t, kind, 3, 0)
				p := s.client()
				p.cycle()
				for _, jump := range []time.Duration{step, -step} {
					must(t, s.Node(0).JumpClock(jump))
					s.restart(0, 1, 2)
					p.cycle()
				}
			})
		})
	}
}
