package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/quorumlock/quorumlock/bench"
)

// figure is one thing measured, named as its column is.
type figure string

const (
	throughput   figure = "cycles/s"
	p50          figure = "acquire p50 µs"
	p99          figure = "p99 µs"
	p999         figure = "p99.9 µs"
	slowest      figure = "max µs"
	releaseP50   figure = "release p50 µs"
	healthyP50   figure = "healthy p50 µs"
	floor        figure = "PING floor µs"
	handOver     figure = "hand-over p50 µs"
	fairness     figure = "Jain index"
	oneRoundTrip figure = "% in one round trip"
	clientCPU    figure = "client CPU µs/cycle"
	serverCPU    figure = "server CPU µs/cycle"
	totalCPU     figure = "CPU µs/cycle"
	failures     figure = "errors"
	overlaps     figure = "overlaps"

	peakGrowth figure = "peak KB over healthy"
	lastGrowth figure = "last KB over healthy"

	acquireRate figure = "acquires/s"
	lost        figure = "lost"
	leaseBytes  figure = "bytes/lease"
	clientCores figure = "client cores"
	serverCores figure = "server cores"
	leaseCPU    figure = "CPU µs/s/lease"
)

type figures map[figure]float64

// sample is one subject's outcome in one round.
type sample struct {
	Figures  figures   `json:"figures"`
	GrowthKB []float64 `json:"memory_growth_kb,omitempty"`
	// Result is kept encoded. Histograms would swell the heap, and so spare
	// later subjects some garbage collections.
	Result     json.RawMessage `json:"result,omitempty"`
	firstError string
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func sampleOf(r *bench.Result) (*sample, error) {
	f := figures{throughput: r.Throughput(), fairness: r.Fairness(), failures: float64(r.Errors()), overlaps: float64(r.Overlaps)}
	// No call is no latency, rather than a latency of 0 that would win.
	percentile := func(name figure, l bench.Latency, p float64) {
		if l.Count() > 0 {
			f[name] = microseconds(l.Percentile(p))
		}
	}
	percentile(p50, r.Acquire, 50)
	percentile(p99, r.Acquire, 99)
	percentile(p999, r.Acquire, 99.9)
	percentile(slowest, r.Acquire, 100)
	percentile(releaseP50, r.Release, 50)
	percentile(handOver, r.HandOver, 50)
	if r.CountedGrants > 0 {
		f[oneRoundTrip] = 100 * r.OneRoundTripShare()
	}
	encoded, err := json.Marshal(r)
	return &sample{Figures: f, Result: encoded, firstError: r.FirstError()}, err
}

// addFaults counts what went wrong in an earlier run of the same trial.
func (s *sample) addFaults(earlier *sample) {
	s.Figures[failures] += earlier.Figures[failures]
	s.Figures[overlaps] += earlier.Figures[overlaps]
	s.firstError = cmp.Or(earlier.firstError, s.firstError)
}

func (s *sample) brief(columns []figure) string {
	var parts []string
	for _, column := range columns {
		if value, ok := s.Figures[column]; ok {
			parts = append(parts, fmt.Sprintf("%s %s", column, number(value)))
		}
	}
	if s.firstError != "" {
		parts = append(parts, fmt.Sprintf("%.100q", s.firstError))
	}
	return strings.Join(parts, "; ")
}

// samples has each subject's rounds of one case.
type samples map[subject][]*sample

// series is a value for each round. It is empty if any round lacks one.
type series []float64

func (s samples) series(who subject, f figure) (values series) {
	for _, sample := range s[who] {
		value, ok := sample.Figures[f]
		if !ok {
			return nil
		}
		values = append(values, value)
	}
	return values
}

func (s series) median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s series) sum() (total float64) {
	for _, value := range s {
		total += value
	}
	return total
}

// over divides round by round, which cancels a machine's slow spells.
func (s series) over(other series) (ratios series) {
	if len(s) != len(other) || slices.Contains(other, 0) {
		return nil
	}
	for round := range s {
		ratios = append(ratios, s[round]/other[round])
	}
	return ratios
}

func number(value float64) string {
	switch {
	case math.IsNaN(value):
		return "–"
	case math.Abs(value) >= 100:
		return humanize.Comma(int64(math.Round(value)))
	}
	return fmt.Sprintf("%.3g", value)
}
