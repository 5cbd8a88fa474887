package history

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// step is an accepted access.
type step struct {
	Access
	grant *Grant
}

func (c *Checker) checkData(r *resource, grants []Grant) {
	var steps []step
	var sections []porcupine.Operation
	for i := range grants {
		first := len(steps)
		for _, access := range grants[i].Accesses {
			if !access.Refused {
				steps = append(steps, step{access, &grants[i]})
			}
		}
		if own := slices.Clone(steps[first:]); len(own) > 0 {
			sections = append(sections, porcupine.Operation{Input: own, Call: int64(own[0].At), Return: int64(own[len(own)-1].At)})
		}
	}
	if len(steps) == 0 {
		return
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.Order, b.Order) })
	if !r.accessed {
		r.accessed, r.value = true, steps[0].Value
	}
	c.checkLinearizable(r.value, sections)
	c.checkUpdates(r, steps)
}

// checkUpdates replays the accesses. A write builds on what its holder last
// saw, so it erases every update that came in between.
func (c *Checker) checkUpdates(r *resource, steps []step) {
	type version struct {
		updates int // that this version includes
		write   *step
	}
	type sighting struct {
		version
		step *step
	}
	var current version
	seen := map[*Grant]sighting{}
	for i := range steps {
		step := &steps[i]
		if step.Write {
			base, ok := seen[step.grant]
			if !ok {
				base.version = current
			}
			if base.write != current.write {
				c.totals.LostUpdates += current.updates - base.updates
				c.overwrites.add(overwrite(base.step, current.write, step))
			}
			current, r.value = version{base.updates + 1, step}, step.Value
		}
		seen[step.grant] = sighting{current, step}
	}
}

func overwrite(saw, erased, write *step) Violation {
	return Violation{write.At, write.grant.Lock, fmt.Sprintf(
		"At %s, %s saw %d. By %s other holders had brought it to %d. At %s client %d wrote %d, which was accepted and erased their updates.",
		seconds(saw.At), write.grant.holder(), saw.Value, seconds(erased.At), erased.Value, seconds(write.At), write.grant.Client, write.Value),
		[]Grant{*write.grant, *erased.grant}}
}

func (c *Checker) judgeUpdates() Property {
	t := c.totals
	switch {
	case c.overwrites.count > 0:
		return Property{Updates, Violated, fmt.Sprintf("%s of %s lost to %s",
			number(t.LostUpdates), plural(t.Updates, "acknowledged update"), plural(c.overwrites.count, "stale write")), c.overwrites.kept}
	case t.Updates == 0 && t.RefusedWrites > 0 && c.sections > 0:
		return Property{Updates, Inconclusive, "no write was accepted", nil}
	case t.Updates == 0:
		return Property{Updates, NotApplicable, "the workload wrote nothing to the run's store", nil}
	}
	return Property{Updates, Pass, fmt.Sprintf("none of %s lost; %s refused",
		plural(t.Updates, "acknowledged update"), plural(t.RefusedWrites, "stale write")), nil}
}

// checkLinearizable asks whether each critical section can have happened at
// one instant between its first access and its last. Unlike checkUpdates it
// uses only what the holders saw, and not the store's order.
func (c *Checker) checkLinearizable(initial int64, sections []porcupine.Operation) {
	model := porcupine.Model{
		Init: func() any { return initial },
		Step: func(state, input, _ any) (bool, any) {
			value := state.(int64)
			for _, step := range input.([]step) {
				if !step.Write && step.Value != value {
					return false, state
				}
				value = step.Value
			}
			return true, value
		},
	}
	c.sections += len(sections)
	switch result, info := porcupine.CheckOperationsVerbose(model, sections, cmp.Or(c.SearchLimit, time.Minute)); result {
	case porcupine.Unknown:
		c.undecided++
	case porcupine.Illegal:
		own := firstUnplaced(sections, info)
		grant := own[0].grant
		c.illegal.add(Violation{own[len(own)-1].At, grant.Lock, fmt.Sprintf(
			"No serial order of the critical sections explains what their holders read. The longest one leaves out %s, which saw %d at %s.",
			grant.holder(), own[0].Value, seconds(own[0].At)), []Grant{*grant}})
	}
}

func firstUnplaced(sections []porcupine.Operation, info porcupine.LinearizationInfo) []step {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	slices.Sort(longest)
	first := 0
	for first < len(longest) && longest[first] == first {
		first++
	}
	return sections[first].Input.([]step)
}

func (c *Checker) judgeLinearizable() Property {
	switch {
	case c.illegal.count > 0:
		return Property{Linearizable, Violated, "no serial order fits " + plural(c.illegal.count, "history") + " of critical sections", c.illegal.kept}
	case c.undecided > 0:
		return Property{Linearizable, Inconclusive, "the search ran out of time on " + plural(c.undecided, "history"), nil}
	case c.sections == 0:
		return Property{Linearizable, NotApplicable, "the workload did not use the run's store", nil}
	}
	return Property{Linearizable, Pass, plural(c.sections, "critical section") + " fit one serial order in real time", nil}
}
