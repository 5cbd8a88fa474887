package simulation

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const mostFaults = 7 // in one schedule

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

// soon is within about a round trip.
func (d dice) soon() time.Duration { return d.span(200*time.Microsecond, 5*ms) }

func (d dice) lasting() time.Duration { return d.span(d.scale/30, 2*d.scale) }

func (d dice) some(nodes []int, count int) []int {
	nodes = slices.Clone(nodes)
	d.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return slices.Sorted(slices.Values(nodes[:min(count, len(nodes))]))
}

func (d dice) anyNodes(count int) []int { return d.some(d.Perm(d.nodes), count) }

func without(nodes, unwanted []int) []int {
	return slices.DeleteFunc(slices.Clone(nodes), func(node int) bool { return slices.Contains(unwanted, node) })
}

func (s *schedule) minority() int { return (s.nodes - 1) / 2 }

func newSchedule(seed uint64) *schedule {
	s := &schedule{seed: seed}
	d := dice{rand.New(rand.NewPCG(seed, 0)), s}
	d.deployment()
	// A few uses in each schedule meet each other more often than all would.
	s.mix = pick(d, []use{locking}, []use{pooling}, []use{pick(d, uses...), locking}, []use{pick(d, uses...), locking},
		[]use{pick(d, uses...), pick(d, uses...), pick(d, uses...)})
	for range 2 + d.IntN(2) {
		s.callers = append(s.callers, d.caller())
	}
	if d.chance(40) {
		// The first attempt meets nodes with no horizon, so a restored one does not cool.
		for i := range s.callers[1:] {
			s.callers[1+i].calls[0].think += s.scale / 2
		}
	}
	d.plot()
	return s
}

func (d dice) deployment() {
	d.nodes = pick(d, 1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5)
	d.beginning = bootstrapped
	if d.chance(20) {
		d.beginning = pick(d, longIdle, longIdle, justStarted)
	} else if d.chance(50) {
		d.bumps = d.anyNodes(pick(d, 1, d.nodes-1))
	}
	d.scale = d.span(100*ms, time.Second)
	d.timeout = pick(d, 100*ms, 2*time.Second, 2*time.Second, 2*time.Second)

	// After a majority loss tokens rely on the nodes' clocks being ahead of the
	// counters. Where there can be none, the clocks may say anything.
	d.fragile = d.anyNodes(d.nodes)
	skew := 200 * time.Microsecond
	if d.beginning == bootstrapped && d.minority() > 0 && d.chance(65) {
		d.fragile, skew, d.leaps = d.anyNodes(d.minority()), time.Hour, d.chance(20)
	}
	for range d.nodes {
		d.offsets = append(d.offsets, time.Duration(d.Int64N(int64(2*skew)))-skew)
	}
}

func (d dice) caller() caller {
	c := caller{oneShot: d.chance(10)}
	if d.chance(40) {
		c.blindSpot = d.anyNodes(d.minority())
	}
	for range 2 + d.IntN(2) {
		c.calls = append(c.calls, d.call())
	}
	return c
}

func (d dice) call() call {
	ttl := pick(d, d.scale, d.span(d.scale/4, 3*d.scale))
	return call{
		use: pick(d, d.mix...), think: d.span(ms, d.scale/2), ttl: ttl, fixed: d.chance(30),
		patience: pick(d, 0, d.lasting(), 12*time.Second),
		hold:     pick(d, d.span(ms, ttl/3), d.span(ttl/3, 3*ttl/2)),
	}
}

// plot aims each fault at a step that the one before makes likely.
func (d dice) plot() {
	aims := []step{acquire}
	if d.beginning != bootstrapped {
		aims = []step{acquire, mark, read, seedStep}
	}
	for range 2 + d.IntN(3) {
		f := d.fault(pick(d, aims...))
		d.faults = append(d.faults, f)
		aims = []step{acquire, acquire, renew, release, ""}
		if at := slices.IndexFunc(f.effects, func(e effect) bool { return e.kind.forgets() }); at >= 0 {
			aims = []step{mark, fence, admit, admit, acquire, renew}
			if len(f.effects[at].nodes) > d.nodes/2 {
				aims = []step{mark, read, seedStep, seedStep}
			}
		}
	}
	for _, aim := range []step{confirm, pick(d, renew, plant), adopt} {
		if d.chance(60) {
			d.lurking = append(d.lurking, d.fault(aim))
		}
	}
}

// fault splits the nodes. The step is in trouble on its way to some, those that
// got it in time may forget it, and a newcomer may then try its luck.
func (d dice) fault(aim step) fault {
	f := fault{aim: aim}
	if aim == "" || aim == acquire && len(d.faults) > 0 {
		f.gap = d.span(ms, d.scale)
	}
	victims := d.some(d.fragile, pick(d, 1, 1, 1, 1, 2, d.nodes))
	if d.leaps {
		victims = d.anyNodes(1)
	}
	if d.chance(80) {
		troubled := d.anyNodes(1 + d.IntN(d.nodes))
		if others := without(d.anyNodes(d.nodes), victims); len(others) > 0 && d.chance(50) {
			troubled = others
		}
		kind := pick(d, lateRequests, lateRequests, lateRequests, lateRequests, strayRequests, strayRequests,
			lostRequests, lateReplies, lostReplies, partition, refusal)
		f.effects = append(f.effects, effect{kind: kind, nodes: troubled, duration: d.lasting()})
	}
	if d.chance(25) || (aim == fence || aim == admit || aim == seedStep) && d.chance(40) {
		f.effects = append(f.effects, effect{kind: pick(d, pause, death), delay: d.soon(), duration: d.lasting()})
	}
	if d.chance(15) {
		f.effects = append(f.effects, effect{kind: pick(d, freeze, snapshot, clockStep), nodes: d.anyNodes(1), delay: d.soon(), duration: d.lasting()})
	}
	var loss effect
	if d.chance(55) || len(f.effects) == 0 {
		loss = effect{kind: pick(d, wipe, wipe, flush, flush, rollback, reboot), nodes: victims, delay: d.soon()}
		if d.leaps {
			loss.kind = clockLeap
		} else if d.chance(20) {
			loss.duration = d.lasting()
		}
		f.effects = append(f.effects, loss)
	}
	if loss.kind != "" && d.chance(55) || d.chance(10) {
		visit := effect{kind: visitor, nodes: d.anyNodes(pick(d, 0, d.minority())), delay: loss.delay + loss.duration + d.soon()}
		visit.calls = []call{d.call()}
		if d.chance(30) {
			visit.calls = slices.Insert(visit.calls, 0, call{use: inspecting})
		}
		f.effects = append(f.effects, visit)
	}
	return f
}
