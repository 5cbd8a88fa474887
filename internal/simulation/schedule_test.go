package simulation

import (
	"fmt"
	"math"
	"math/rand/v2"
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
	timeout   time.Duration // the clients' node timeout
	callers   []caller
	faults    []fault
}

// caller makes its calls in turn, and starts a new process when it has none.
type caller struct {
	calls     []call
	oneShot   bool  // each call has a process of its own
	blindSpot []int // nodes that it cannot reach until the faults stop
}

// fault is effects that strike together, as some process is about to send a step.
// It is armed a gap after the one before it struck.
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
}

func (s *schedule) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d: %d nodes, %s, clock offsets %v, node timeout %v\n", s.seed, s.nodes, s.beginning, s.offsets, s.timeout)
	for i, c := range s.callers {
		fmt.Fprintf(&text, "caller %d: one process a call %t, cannot reach %v\n", i, c.oneShot, c.blindSpot)
		for _, call := range c.calls {
			fmt.Fprintf(&text, "    %v\n", call)
		}
	}
	for _, f := range s.faults {
		fmt.Fprintf(&text, "fault after %v, aimed at %q\n", f.gap, f.aim)
		for _, e := range f.effects {
			fmt.Fprintf(&text, "    %v\n", e)
		}
	}
	return text.String()
}

func (e effect) String() string {
	return fmt.Sprintf("+%v %s, nodes %v, for %v", e.delay, e.kind, e.nodes, e.duration)
}

// dice draws the parts of a schedule.
type dice struct {
	*rand.Rand
	*schedule
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

// span is as likely to be in one order of magnitude as in another.
func (d dice) span(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), d.Float64())).Round(time.Microsecond)
}

func (d dice) some(nodes []int, count int) []int {
	nodes = slices.Clone(nodes)
	d.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return slices.Sorted(slices.Values(nodes[:min(count, len(nodes))]))
}

func (d dice) anyNodes(count int) []int { return d.some(d.Perm(d.nodes), count) }

func (s *schedule) minority() int { return (s.nodes - 1) / 2 }

func newSchedule(seed uint64) *schedule {
	s := &schedule{seed: seed}
	d := dice{rand.New(rand.NewPCG(seed, 0)), s}
	s.nodes = pick(d, 1, 2, 3, 3, 3, 3, 3, 3, 4, 5)
	s.beginning = pick(d, bootstrapped, bootstrapped, bootstrapped, bootstrapped, longIdle, longIdle, justStarted)
	s.timeout = pick(d, 100*ms, 2*time.Second, 2*time.Second)

	// After a majority loss tokens rely on the nodes' clocks being ahead of the
	// counters. Where there can be none, the clocks may say anything.
	s.fragile = d.anyNodes(s.nodes)
	skew := 200 * time.Microsecond
	if s.beginning == bootstrapped && s.minority() > 0 && d.chance(60) {
		s.fragile, skew = d.anyNodes(s.minority()), time.Hour
	}
	for range s.nodes {
		s.offsets = append(s.offsets, time.Duration(d.Int64N(int64(2*skew)))-skew)
	}

	// A few uses in each schedule meet each other more often than all would.
	mix := pick(d, []use{locking}, []use{pooling}, []use{locking, pick(d, uses...)}, []use{locking, pick(d, uses...)},
		[]use{pick(d, uses...), pick(d, uses...), pick(d, uses...)})
	for range 2 + d.IntN(2) {
		s.callers = append(s.callers, d.caller(mix))
	}
	aims := []step{acquire}
	if s.beginning != bootstrapped {
		aims = []step{acquire, mark, read, seedStep}
	}
	for range 2 + d.IntN(3) {
		f := d.fault(pick(d, aims...))
		s.faults = append(s.faults, f)
		aims = []step{acquire, acquire, acquire, confirm, renew, release, ""}
		if slices.Contains(mix, exporting) {
			aims = append(aims, adopt, adopt, renew)
		}
		if at := slices.IndexFunc(f.effects, func(e effect) bool { return e.kind.forgets() }); at >= 0 {
			aims = []step{mark, fence, admit, admit, plant, acquire, renew}
			if len(f.effects[at].nodes) > s.nodes/2 {
				aims = []step{mark, read, seedStep, seedStep}
			}
		}
	}
	return s
}

func (d dice) caller(mix []use) caller {
	c := caller{oneShot: d.chance(10)}
	if d.chance(40) {
		c.blindSpot = d.anyNodes(d.minority())
	}
	for range 2 + d.IntN(2) {
		ttl := d.span(40*ms, time.Second)
		c.calls = append(c.calls, call{
			use: pick(d, mix...), think: d.span(ms, 300*ms), ttl: ttl, fixed: d.chance(30),
			patience: pick(d, 0, 0, d.span(5*ms, time.Second), 12*time.Second),
			hold:     pick(d, d.span(ms, ttl/3), d.span(ttl/3, 3*ttl/2)),
		})
	}
	return c
}

// fault splits the nodes: the step is in trouble on its way to some, and those
// that got it in time may forget it.
func (d dice) fault(aim step) fault {
	f := fault{aim: aim}
	if aim == "" || aim == acquire && d.chance(50) {
		f.gap = d.span(ms, 300*ms)
	}
	// A step takes up to 2 ms to reach the last node, and as long to come back.
	soon := func() time.Duration { return d.span(50*time.Microsecond, 6*ms) }
	lasting := func() time.Duration { return d.span(5*ms, 800*ms) }

	var troubled []int
	if d.chance(75) {
		troubled = d.anyNodes(1 + d.IntN(d.nodes))
		kind := pick(d, lateRequests, lateRequests, strayRequests, strayRequests, lostRequests, lateReplies, lostReplies, partition, refusal)
		f.effects = append(f.effects, effect{kind, troubled, 0, lasting()})
	}
	if d.chance(35) {
		f.effects = append(f.effects, effect{pick(d, pause, death), nil, soon(), lasting()})
	}
	if d.chance(20) {
		f.effects = append(f.effects, effect{pick(d, freeze, snapshot, clockStep), d.anyNodes(1), soon(), lasting()})
	}
	if d.chance(55) || len(f.effects) == 0 {
		victims := slices.DeleteFunc(slices.Clone(d.fragile), func(node int) bool { return slices.Contains(troubled, node) })
		if len(victims) == 0 || d.chance(25) {
			victims = d.fragile
		}
		loss := effect{pick(d, wipe, wipe, flush, flush, rollback, reboot), d.some(victims, pick(d, 1, 1, 1, 2, d.nodes)), soon(), 0}
		if d.chance(25) {
			loss.duration = lasting()
		}
		f.effects = append(f.effects, loss)
		if d.chance(50) {
			f.effects = append(f.effects, effect{visitor, d.anyNodes(pick(d, 0, 0, d.minority())), loss.delay + loss.duration + soon(), lasting()})
		}
	}
	return f
}
