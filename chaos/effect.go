package chaos

import (
	"errors"
	"slices"
	"time"

	"github.com/quorumlock/quorumlock/chaos/cluster"
)

// effect is a fault as calls on the cluster.
type effect struct {
	begin, end func() error
	fired      func() bool
}

func always() bool { return true }

func (r *run) effectOf(f Fault, clients []int) effect {
	type node = cluster.Node
	leave := func(*node) error { return nil }
	switch f.Kind {
	case NodeLoss:
		return r.onNodes(f, (*node).Kill, (*node).RestartEmpty)
	case RestartEmpty, MajorityLoss:
		// All go down first, or the early ones could be recovered from the late ones.
		restart := r.onNodes(f, (*node).Kill, (*node).RestartEmpty)
		return effect{func() error { return errors.Join(restart.begin(), restart.end()) }, func() error { return nil }, always}
	case RestartWithData:
		return r.onNodes(f, (*node).Kill, (*node).RestartWithData)
	case RestartFromSnapshot:
		return r.onNodes(f, (*node).Snapshot, (*node).RestartFromSnapshot)
	case Flush:
		return r.onNodes(f, (*node).Flush, leave)
	case Freeze:
		return r.onNodes(f, (*node).Freeze, (*node).Thaw)
	case NodeClockJump:
		return r.onNodes(f, func(n *node) error { return n.JumpClock(f.Amount) }, func(n *node) error { return n.JumpClock(-f.Amount) })
	case Pause:
		return effect{r.countPauses(clients, 1), r.countPauses(clients, -1), always}
	case ClockSkew:
		ahead, behind := clients, r.clientsExcept(clients)
		if f.Amount < 0 {
			ahead, behind = behind, ahead
		}
		return effect{r.jumpClocks(ahead, f.Amount.Abs()), r.jumpClocks(behind, f.Amount.Abs()), always}
	case ClientClockJump:
		return effect{r.jumpClocks(clients, f.Amount), r.jumpClocks(clients, -f.Amount), always}
	case Delay:
		return r.onLinks(f, clients, cluster.LinkFault{RequestDelay: f.Amount / 2, ReplyDelay: f.Amount / 2, Jitter: f.Amount / 2})
	default:
		return r.onLinks(f, clients, cluster.LinkFault{
			BlockRequests: f.Kind == Partition || f.Kind == BlockRequests,
			BlockReplies:  f.Kind == Partition || f.Kind == BlockReplies,
			LoseReplies:   f.Kind == LoseReplies,
		})
	}
}

func (r *run) onNodes(f Fault, begin, end func(*cluster.Node) error) effect {
	each := func(act func(*cluster.Node) error) func() error {
		return func() error {
			var errs []error
			for _, index := range f.Nodes {
				errs = append(errs, act(r.cluster.Node(index)))
			}
			return errors.Join(errs...)
		}
	}
	return effect{each(begin), each(end), always}
}

func (r *run) onLinks(f Fault, clients []int, fault cluster.LinkFault) effect {
	var inForce []*cluster.Disturbance
	return effect{
		begin: func() error {
			for _, client := range clients {
				inForce = append(inForce, r.processes[client].Disturb(fault, f.Nodes...))
			}
			return nil
		},
		end: func() error {
			for i, disturbance := range inForce {
				if f.Kind == Partition {
					r.processes[clients[i]].Disconnect(f.Nodes...)
				}
				disturbance.Heal()
			}
			return nil
		},
		fired: func() bool {
			return slices.ContainsFunc(inForce, func(d *cluster.Disturbance) bool { return d.Hits() > 0 })
		},
	}
}

func (r *run) jumpClocks(clients []int, step time.Duration) func() error {
	return func() error {
		for _, client := range clients {
			r.processes[client].JumpClock(step)
		}
		return nil
	}
}

// countPauses keeps a client paused until the last of its pauses ends.
func (r *run) countPauses(clients []int, change int) func() error {
	return func() error {
		r.pausing.Lock()
		defer r.pausing.Unlock()
		for _, client := range clients {
			if r.pauses[client] += change; r.pauses[client] > 0 {
				r.processes[client].Pause()
			} else {
				r.processes[client].Resume()
			}
		}
		return nil
	}
}
