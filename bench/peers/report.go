package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

type report struct {
	Server   string        `json:"server_version"`
	Go       string        `json:"go"`
	Cores    int           `json:"cores"`
	Duration time.Duration `json:"duration_ns"`
	Rounds   int           `json:"rounds"`
	Cases    []caseReport  `json:"cases"`
}

type caseReport struct {
	Name     string    `json:"name"`
	Verdicts []verdict `json:"verdicts"`
	Samples  samples   `json:"samples"`
	spec     benchCase
}

func (r *report) add(c benchCase, own samples) {
	earlier := map[string]samples{}
	for _, other := range r.Cases {
		earlier[other.Name] = other.Samples
	}
	done := caseReport{Name: c.name, Samples: own, spec: c}
	for _, t := range c.targets {
		done.Verdicts = append(done.Verdicts, t.judge(own, earlier))
	}
	r.Cases = append(r.Cases, done)
}

func (r *report) writeMarkdown(w io.Writer) {
	fmt.Fprintf(w, "Servers of version %s on loopback, %s, %d cores. Medians of %d rounds of %v (one for etcd, memory and leases); errors and overlaps are totals.\n",
		r.Server, r.Go, r.Cores, r.Rounds, r.Duration)
	for _, c := range r.Cases {
		c.writeFigures(w)
	}
	fmt.Fprint(w, "\n### Targets\n\n")
	writeHeader(w, "Case", "Target", "Median", "Range", "Figures", "Outcome")
	for _, c := range r.Cases {
		for _, v := range c.Verdicts {
			spread := ""
			if len(v.Rounds) > 1 {
				spread = number(slices.Min(v.Rounds)) + " to " + number(slices.Max(v.Rounds))
			}
			writeRow(w, c.spec.title, v.Target, number(v.Rounds.median()), spread, v.Against, string(v.Outcome))
		}
	}
}

func (c caseReport) writeFigures(w io.Writer) {
	fmt.Fprintf(w, "\n### %s\n\n", c.spec.title)
	header := []string{"Subject"}
	for _, column := range c.spec.columns {
		header = append(header, string(column))
	}
	writeHeader(w, header...)
	for _, s := range c.spec.subjects {
		row := []string{string(s)}
		for _, column := range c.spec.columns {
			summarize := series.median
			if column == failures || column == overlaps {
				summarize = series.sum
			}
			row = append(row, number(summarize(c.Samples.series(s, column))))
		}
		writeRow(w, row...)
	}
	if rounds := c.Samples[ours]; len(rounds) > 0 && rounds[0].GrowthKB != nil {
		var readings []string
		for _, kb := range rounds[0].GrowthKB {
			readings = append(readings, number(kb))
		}
		fmt.Fprintf(w, "\nKB over healthy, in time order: %s\n", strings.Join(readings, " → "))
	}
}

func writeHeader(w io.Writer, cells ...string) {
	writeRow(w, cells...)
	writeRow(w, slices.Repeat([]string{"---"}, len(cells))...)
}

func writeRow(w io.Writer, cells ...string) { fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | ")) }
