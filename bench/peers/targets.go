package main

import (
	"fmt"
	"maps"
	"slices"
)

// target is a bound on the median of a series.
type target struct {
	text  string
	value evaluation
	bound bound
}

// evaluation returns a value for each round and what it was compared with. It
// gets the case's samples, and those of the cases before it by name.
type evaluation func(own samples, earlier map[string]samples) (values series, against string)

type bound struct {
	limit   float64
	isLower bool
}

func atLeast(limit float64) bound { return bound{limit, true} }
func atMost(limit float64) bound  { return bound{limit, false} }

func (b bound) holds(value float64) bool {
	if b.isLower {
		return value >= b.limit
	}
	return value <= b.limit
}

type outcome string

const (
	met         outcome = "met"
	missed      outcome = "missed"
	failed      outcome = "missed: errors"
	notMeasured outcome = "not measured"
)

type verdict struct {
	Target  string  `json:"target"`
	Rounds  series  `json:"rounds"`
	Against string  `json:"against,omitempty"`
	Outcome outcome `json:"outcome"`
}

func (t target) judge(own samples, earlier map[string]samples) verdict {
	v := verdict{Target: t.text, Outcome: missed}
	v.Rounds, v.Against = t.value(own, earlier)
	switch {
	case own.series(ours, failures).sum()+own.series(ours, overlaps).sum()+own.series(ours, lost).sum() > 0:
		v.Outcome = failed
	case len(v.Rounds) == 0:
		v.Outcome = notMeasured
	case t.bound.holds(v.Rounds.median()):
		v.Outcome = met
	}
	return v
}

func ourFigure(f figure) evaluation {
	return func(own samples, _ map[string]samples) (series, string) { return own.series(ours, f), "" }
}

func ourRatio(f, base figure) evaluation {
	return func(own samples, _ map[string]samples) (series, string) {
		return own.series(ours, f).over(own.series(ours, base)), versus(own.series(ours, f), own.series(ours, base))
	}
}

func overCase(name string, f figure) evaluation {
	return func(own samples, earlier map[string]samples) (series, string) {
		return own.series(ours, f).over(earlier[name].series(ours, f)), versus(own.series(ours, f), earlier[name].series(ours, f))
	}
}

// overBest compares ours with the one set-up whose median is best. The best of
// each round would pick out the peers' luck.
func overBest(f figure, isPeer func(subject) bool) evaluation {
	return func(own samples, _ map[string]samples) (series, string) {
		var best series
		var name subject
		for _, peer := range slices.Sorted(maps.Keys(own)) {
			values := own.series(peer, f)
			if isPeer(peer) && len(values) > 0 && (best == nil || (values.median() > best.median()) == (f == throughput)) {
				best, name = values, peer
			}
		}
		return own.series(ours, f).over(best), fmt.Sprintf("%s (%s)", versus(own.series(ours, f), best), name)
	}
}

func versus(a, b series) string { return number(a.median()) + " against " + number(b.median()) }
