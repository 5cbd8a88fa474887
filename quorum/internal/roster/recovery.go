package roster

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
	"github.com/quorumlock/quorumlock/watchdog"
)

// Steps are node steps by the index of their node.
type Steps map[int]script.NodeStep

// Each returns a step for each node that the filter accepts.
func (v *View) Each(accept func(Member) bool, step func() script.NodeStep) Steps {
	steps := Steps{}
	for i, m := range v.Nodes {
		if accept(m) {
			steps[i] = step()
		}
	}
	return steps
}

// Any accepts every node.
func Any(Member) bool { return true }

// Marks returns the first step for the nodes whose recovery has not begun.
func (v *View) Marks() Steps {
	steps := Steps{}
	for i, m := range v.Nodes {
		if m.outvoted {
			steps[i] = script.Disown(m.Report.Gen)
		} else if m.State == Recovering && m.Report.Lost {
			steps[i] = script.Mark()
		}
	}
	return steps
}

func marked(m Member) bool { return m.State == Recovering && !m.Report.Lost && !m.outvoted }

// CanRestore reports whether enough nodes are admitted to restore the others.
func (v *View) CanRestore() bool {
	return v.Conflict == nil && v.Count(Serving, Cooling) >= tally.Blocking(len(v.Nodes))
}

// Restore admits the nodes that were marked in v, from the answers to a FENCE
// sent after v was taken. Those answers meet every quorum, and no attempt that
// began before them can count a fenced node any more.
func (v *View) Restore(fenced *View) Steps {
	if !fenced.CanRestore() || fenced.Members != v.Members {
		return nil
	}
	admission := script.Admission{Members: v.Members, Counters: map[string]int64{}}
	for _, m := range fenced.Nodes {
		if !m.Admitted() {
			continue
		}
		admission.Floor = max(admission.Floor, m.Report.Floor)
		admission.Wait = max(admission.Wait, withDrift(m.Report.Horizon))
		admission.Blind = admission.Blind || m.Report.Blind
		for counter, value := range m.Report.Counters {
			admission.Counters[counter] = max(admission.Counters[counter], value)
		}
	}
	steps := Steps{}
	for i, m := range v.Nodes {
		if marked(m) {
			admission.Gen, admission.ID = m.Report.Gen, m.ID
			steps[i] = script.Admit(admission)
		}
	}
	return steps
}

func withDrift(wait time.Duration) time.Duration {
	if wait <= 0 {
		return 0
	}
	return wait + watchdog.Drift(wait)
}

// Seed is the state with which a set of nodes starts. The first of them to be
// admitted keeps it, so that anyone can admit the rest.
type Seed struct {
	IDs     map[string]string `json:"ids"` // by gen
	Floor   int64             `json:"floor"`
	Wait    time.Duration     `json:"wait"`
	Resized bool              `json:"resized,omitempty"` // Wait was read from the old set, not guessed
}

// SeedOf returns the seed that an admitted node keeps, if any.
func SeedOf(m Member) (seed Seed) {
	if m.Admitted() {
		_ = json.Unmarshal([]byte(m.Report.Seed), &seed)
	}
	return seed
}

func (v *View) seedOf(m Member) Seed {
	if m.Report != nil {
		for _, peer := range v.Nodes {
			if seed := SeedOf(peer); seed.IDs[m.Report.Gen] != "" {
				return seed
			}
		}
	}
	return Seed{}
}

func (s Seed) overlaps(other Seed) bool {
	for gen := range s.IDs {
		if other.IDs[gen] != "" {
			return true
		}
	}
	return false
}

func (s Seed) admit(gen, members string) script.NodeStep {
	record, _ := json.Marshal(s)
	return script.Admit(script.Admission{
		Gen: gen, ID: s.IDs[gen], Members: members, Floor: s.Floor, Wait: s.Wait, Blind: !s.Resized, Seed: string(record),
	})
}

// Begin admits the node with the least gen, which clients that seed at the same
// time also choose, so that one seed usually wins whole.
func (s Seed) Begin(v *View, members string) Steps {
	first := -1
	for i, m := range v.Nodes {
		if m.Report != nil && s.IDs[m.Report.Gen] != "" && (first < 0 || m.Report.Gen < v.Nodes[first].Report.Gen) {
			first = i
		}
	}
	return Steps{first: s.admit(v.Nodes[first].Report.Gen, members)}
}

// FinishSeed admits the nodes that a seed lists and its author did not reach.
func (v *View) FinishSeed() Steps {
	steps := Steps{}
	for i, m := range v.Nodes {
		if marked(m) {
			if seed := v.seedOf(m); seed.IDs != nil {
				steps[i] = seed.admit(m.Report.Gen, v.Members)
			}
		}
	}
	return steps
}

// CanSeed reports whether a majority looks unadmitted. A retired node shows a
// resize under way, whose new nodes must start from the old ones' state.
func (v *View) CanSeed() bool {
	retired := slices.ContainsFunc(v.Nodes, func(m Member) bool { return m.State == Refused && m.Report != nil && m.Report.Retired != "" })
	return v.Conflict == nil && !retired && v.Count(Recovering) >= tally.Majority(len(v.Nodes))
}

// NewSeed returns a seed if the same majority is unadmitted, with the same gens,
// in v and in the answers to a READ sent after v was taken. Only that shows a
// moment at which no quorum remembered anything. The seed's wait covers a lease
// of ttl that such a majority may have granted; a ttl of 0 asserts there is none.
func (v *View) NewSeed(read *View, ttl time.Duration, now time.Time) (Seed, bool) {
	seed := Seed{IDs: map[string]string{}}
	var (
		clocks  []int64
		horizon time.Duration
		credit  = ttl
	)
	for i, m := range read.Nodes {
		if m.Report == nil {
			continue
		}
		horizon = max(horizon, m.Report.Horizon)
		if before := v.Nodes[i]; marked(before) && marked(m) && before.Report.Gen == m.Report.Gen {
			seed.IDs[m.Report.Gen] = m.ID
			clocks = append(clocks, m.Report.Time)
			credit = min(credit, m.blankFor(now))
		}
	}
	if !read.CanSeed() || read.Members != v.Members || len(seed.IDs) < tally.Majority(len(v.Nodes)) {
		return Seed{}, false
	}
	slices.Sort(clocks)
	seed.Floor = max(read.Highest(), clocks[len(clocks)/2])
	if ttl > 0 {
		seed.Wait = withDrift(max(horizon, ttl-credit))
	}
	return seed, true
}

// Highest returns the largest counter in the answers to a READ.
func (v *View) Highest() (highest int64) {
	for _, m := range v.Nodes {
		if m.Report != nil {
			highest = max(highest, m.Report.Highest())
		}
	}
	return highest
}

// Confirms reports whether a majority answered a step, sent after v was taken,
// as admitted nodes with their gens unchanged.
func (v *View) Confirms(answers *View) bool {
	same := 0
	for i, m := range answers.Nodes {
		if before := v.Nodes[i]; m.Admitted() && before.Admitted() && m.Report.Gen == before.Report.Gen {
			same++
		}
	}
	return same >= tally.Majority(len(v.Nodes))
}

// blankFor is for how long the node has surely held no lease. A server counts
// its uptime in whole seconds, hence the one taken off.
func (n Node) blankFor(now time.Time) time.Duration {
	replaced := !n.predecessor.IsZero() && now.Sub(n.predecessor) < n.Report.Uptime-time.Second
	if n.admittedRun || replaced {
		return 0
	}
	return max(0, n.Report.Uptime-time.Second)
}
