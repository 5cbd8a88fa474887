package nodetest

import (
	"testing"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/quorum"
)

// The tests in this file have a resize act on what has since gone out of date.

func TestSlowResizeDoesNotStartARestartedNodeAgain(t *testing.T) {
	atEveryStep(t, 5, func(t *testing.T, steps int) bool {
		s := serving(t, memory, 3, 1)
		held, _ := overtakenResize(s, s.list(3), steps, func() {
			must(t, s.client().Resize(bounded(t), s.list(3)))
			holder := s.clientOf(s.list(3))
			holder.lock(quorum.WithoutRenewal())
			holder.cut(3)
			s.restart(3)
		})
		s.clientOf(s.list(3)).cycle()
		return held
	})
}

func TestResizeRepeatedAfterALaterOneIsRefused(t *testing.T) {
	atEveryStep(t, 5, func(t *testing.T, steps int) bool {
		s := serving(t, memory, 3, 2)
		first := s.client()
		died := first.dieAfter(steps)
		_ = first.Resize(bounded(t), s.list(3))
		if s.clientOf(s.list(3)).Resize(bounded(t), s.list(4)) == nil {
			wantError(t, s.client().Resize(bounded(t), s.list(3)), quorum.ErrConfig, "retired in favour of")
			s.restart(3)
			wantError(t, s.client().Resize(bounded(t), s.list(3)), quorum.ErrConfig, "retired in favour of")
			s.clientOf(s.list(4)).cycle()
		}
		return died()
	})
}

func TestRepeatedResizeDoesNotSeedAroundANodeThatALaterOneMissed(t *testing.T) {
	inMemory(t, func(t *testing.T, kind cluster.Config) {
		s, there := serving(t, kind, 1, 4), []int{1, 2, 3}
		must(t, s.client().Resize(bounded(t), s.list(there...)))
		must(t, s.clientOf(s.list(there...)).cut(3).Resize(bounded(t), s.list(4)))
		s.restart(1, 2)
		wantError(t, s.client().Resize(bounded(t), s.list(there...)), quorum.ErrConfig, "retired in favour of")
	})
}

func TestRepeatedResizeRetiresNoNodeOfALaterSet(t *testing.T) {
	inMemory(t, func(t *testing.T, kind cluster.Config) {
		s, second, third := serving(t, kind, 3, 5), []int{3, 4, 5}, []int{0, 6, 7}
		// Node 2 is retired, and misses its pledge.
		first := s.client()
		first.intercept(func(node int, step string) bool { return node != 2 || step != "pledge" })
		must(t, first.Resize(bounded(t), s.list(second...)))
		must(t, s.clientOf(s.list(second...)).Resize(bounded(t), s.list(third...)))
		wantError(t, s.client().cut(1).Resize(bounded(t), s.list(second...)), quorum.ErrNoQuorum)
		s.clientOf(s.list(third...)).waitServing()
	})
}

func TestResizeIsRunAgainAfterANewNodeRestartsWithData(t *testing.T) {
	atEveryStep(t, 9, func(t *testing.T, steps int) bool {
		return interruptResize(t, disjoint, memory, steps, func(s *site) { s.each((*cluster.Node).RestartWithData, 3) })
	})
}

func TestResizeToAServerDroppedLongAgoIsRunAgain(t *testing.T) {
	atEveryStep(t, 3, func(t *testing.T, steps int) bool {
		s := serving(t, memory, 1, 2)
		must(t, s.client().Resize(bounded(t), s.list(1)))
		must(t, s.clientOf(s.list(1)).Resize(bounded(t), s.list(2)))
		first := s.clientOf(s.list(2))
		died := first.dieAfter(steps)
		_ = first.Resize(bounded(t), s.list(0))
		must(t, s.clientOf(s.list(2)).Resize(bounded(t), s.list(0)))
		s.clientOf(s.list(0)).cycle()
		return died()
	})
}

func TestResizeThatLostARaceInheritsNothingLater(t *testing.T) {
	atEveryStep(t, 3, func(t *testing.T, steps int) bool {
		s := serving(t, memory, 1, 2)
		must(t, s.client().Resize(bounded(t), s.list(1)))
		s.outrunClock(1)
		second := s.clientOf(s.list(1))
		second.cycle()
		died := second.dieAfter(steps)
		_ = second.Resize(bounded(t), s.list(0, 2))
		_ = s.client().Resize(bounded(t), s.list(0, 2))
		must(t, s.clientOf(s.list(1)).Resize(bounded(t), s.list(0, 2)))
		s.clientOf(s.list(0, 2)).cycle()
		return died()
	})
}

// Old clients would restore node 3 beside node 5, and each could complete a quorum.
func TestResizeMovesNoIDThatOldClientsWouldRestore(t *testing.T) {
	inMemory(t, func(t *testing.T, kind cluster.Config) {
		s := serving(t, kind, 5, 2)
		next := append(s.list(0, 1, 2, 6), withID(s.addr(5), s.addr(3)))
		wantError(t, s.client().Resize(bounded(t), next), quorum.ErrConfig, s.addr(3), s.addr(5), "another id")
		s.client().cycle()
		next[4] = withID(alias(3), s.addr(3))
		must(t, s.client().Resize(bounded(t), next))
	})
}
