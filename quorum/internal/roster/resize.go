package roster

import (
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

// RetiredFor reports whether the node has left its member set in favour of
// successor, and has not joined that since.
func (m Member) RetiredFor(successor string) bool {
	return m.Report != nil && m.Report.Retired == successor
}

// Bequeaths reports whether the node was retired for successor as a member, and
// so has state for it to start from.
func (m Member) Bequeaths(successor string) bool { return m.RetiredFor(successor) && m.Report.Admitted }

// Retirements retire the accepted nodes in favour of successor, each only if it
// is still as v shows it. So a slow client cannot undo a later resize, nor stop
// the new set once that serves.
func (v *View) Retirements(successor string, accept func(Member) bool) Steps {
	steps := Steps{}
	for i, m := range v.Nodes {
		switch {
		case m.RetiredFor(successor):
			// Joining the successor would not change its gen.
			steps[i] = script.Read()
		case m.Report != nil && accept(m):
			steps[i] = script.Retire(m.Report.Gen, successor)
		}
	}
	return steps
}

// Inheritance returns what a new member set must start with, from the answers
// to a RETIRE of the old one, if they are a majority: then they meet every old
// quorum, and the rest are too few to restore anyone or to have another successor.
func Inheritance(old *View, answers []*script.Report, successor string) (Seed, bool) {
	seed, heard := Seed{IDs: map[string]string{}, Resized: true}, map[string]bool{}
	for _, r := range answers {
		if r == nil || r.Retired != successor {
			continue
		}
		seed.Floor, seed.Wait = max(seed.Floor, r.Highest()), max(seed.Wait, withDrift(r.Horizon))
		if r.Admitted && r.Members == old.Members {
			heard[r.ID] = true
		}
	}
	return seed, len(IDs(old.Members)) == len(old.Nodes) && len(heard) >= tally.Majority(len(old.Nodes))
}

// Dismissals end the membership of the nodes that successor has started from.
// Their state grows stale, and must not start it a second time.
func (v *View) Dismissals(successor string) Steps {
	steps := Steps{}
	for i, m := range v.Nodes {
		if m.Bequeaths(successor) {
			steps[i] = script.Disown(m.Report.Gen)
		}
	}
	return steps
}
