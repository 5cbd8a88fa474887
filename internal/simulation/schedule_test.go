package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const ms = time.Millisecond

// beginning is the state in which callers find the nodes.
type beginning string

const (
	bootstrapped beginning = "bootstrapped"
	justStarted  beginning = "blank, just started"
	longIdle     beginning = "blank, up for a minute"
)

// schedule is everything that a seed decides.
type schedule struct {
	seed      uint64
	nodes     int
	beginning beginning
	fragile   []int // the nodes that may lose their memory
	offsets   []time.Duration
	leaps     bool          // nodes' clocks may leap, which Tokens allows and Exclusion does not
	bumps     []int         // nodes whose counters a failed attempt has raised
	timeout   time.Duration // the clients' node timeout
	scale     time.Duration // of the TTLs, the holds and the faults
	mix       []use
	callers   []caller
	faults    []fault // each is armed a gap after the one before struck
	lurking   []fault // aimed at rare steps, and armed throughout
}

// caller makes its calls in turn, and starts a new process when it has none.
type caller struct {
	calls     []call
	oneShot   bool  // each call has a process of its own
	blindSpot []int // nodes that it cannot reach until the faults stop
}

// fault is effects that strike together, as some process is about to send a step.
type fault struct {
	gap     time.Duration
	aim     step // if empty, or not sent in time, it strikes a process wherever it is
	effects []effect
}

type effect struct {
	kind     effectKind
	nodes    []int
	delay    time.Duration // from the strike
	duration time.Duration
	calls    []call // of a visitor
}

func (s *schedule) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d: %d nodes, %s, clock offsets %v, counters bumped on %v, node timeout %v\n",
		s.seed, s.nodes, s.beginning, s.offsets, s.bumps, s.timeout)
	for i, c := range s.callers {
		fmt.Fprintf(&text, "caller %d: one process a call %t, cannot reach %v\n", i, c.oneShot, c.blindSpot)
		for _, call := range c.calls {
			fmt.Fprintf(&text, "    %v\n", call)
		}
	}
	for i, f := range slices.Concat(s.faults, s.lurking) {
		fmt.Fprintf(&text, "fault after %v, aimed at %q, lurking %t\n", f.gap, f.aim, i >= len(s.faults))
		for _, e := range f.effects {
			fmt.Fprintf(&text, "    %v\n", e)
		}
	}
	return text.String()
}

func (e effect) String() string {
	if e.kind == visitor {
		return fmt.Sprintf("+%v %s, cannot reach %v: %v", e.delay, e.kind, e.nodes, e.calls)
	}
	return fmt.Sprintf("+%v %s, nodes %v, for %v", e.delay, e.kind, e.nodes, e.duration)
}
