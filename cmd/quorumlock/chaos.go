package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/quorumlock/quorumlock/chaos"
	"github.com/quorumlock/quorumlock/chaos/history"
	"github.com/quorumlock/quorumlock/chaos/report"
)

func newChaosCommand() *cobra.Command {
	var flags chaosFlags
	cmd := &cobra.Command{
		Use:   "chaos",
		Short: "Break a cluster on purpose and check the lock's promises",
		Long: `Start a cluster of its own on loopback, run workloads under the lock while
nodes, links, clocks and clients fail, and check the history. The exit status
is 1 on a violation or an inconclusive run.`,
		Example: `  quorumlock chaos --report chaos.html
  quorumlock chaos --subject plain-redlock
  quorumlock chaos --redis-server redis-server --seed 1 --runs 20`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("nodes") {
				return exitError{exitConfig, errors.New("chaos breaks only nodes that it starts itself: use --cluster-size and --redis-server in place of --nodes")}
			}
			if !cmd.Flags().Changed("seed") {
				flags.config.Seed = 1 + rand.Uint64N(1_000_000)
			}
			if err := flags.resolve(); err != nil {
				return exitError{exitConfig, err}
			}
			if flags.runs > 1 {
				return sweepChaos(cmd, &flags)
			}
			return runChaos(cmd, &flags)
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func runChaos(cmd *cobra.Command, flags *chaosFlags) error {
	config := flags.config
	config.Progress = chaosProgress(cmd.ErrOrStderr(), config)
	result, err := flags.run(cmd.Context(), config)
	if result == nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	write := report.Text
	if flags.json {
		write = report.JSON
	}
	if err := errors.Join(err, write(cmd.OutOrStdout(), result), writeChaosReport(cmd, flags.report, result)); err != nil {
		return err
	}
	switch result.Verdict.Status {
	case history.Pass:
		return nil
	case history.Violated:
		return fmt.Errorf("%s broke a promise", result.Subject)
	default:
		return errors.New("the run was inconclusive")
	}
}

// chaosProgress shows every fault of a short run, and a sample of a long one.
func chaosProgress(w io.Writer, config chaos.Config) func(chaos.Progress) {
	var next time.Duration
	var heading sync.Once
	return func(p chaos.Progress) {
		heading.Do(func() {
			fmt.Fprintf(w, "%s under chaos, seed %d\n%8s  %9s  %6s\n", config.Subject.Name(), config.Seed, "time", "grants", "faults")
		})
		if p.Elapsed >= next {
			fmt.Fprintf(w, "%6.1f s  %9s  %6d  %s\n", p.Elapsed.Seconds(), humanize.Comma(int64(p.Grants)), p.Faults, p.Event)
			if p.Elapsed > 30*time.Second {
				next = p.Elapsed + 10*time.Second
			}
		}
	}
}

// chaosSweep adds up the runs of successive seeds.
type chaosSweep struct {
	mu       sync.Mutex
	statuses map[history.Status]int
	totals   history.Totals
	shown    *chaos.Result // the first that did not pass, or else the last
}

func sweepChaos(cmd *cobra.Command, flags *chaosFlags) error {
	sweep := chaosSweep{statuses: map[history.Status]int{}}
	runs, ctx := errgroup.WithContext(cmd.Context())
	runs.SetLimit(flags.parallel)
	for i := 0; i < flags.runs && ctx.Err() == nil; i++ {
		runs.Go(func() error {
			config := flags.config
			config.Seed += uint64(i)
			result, err := flags.run(ctx, config)
			if err != nil {
				return err
			}
			return sweep.add(cmd.OutOrStdout(), result, flags.json)
		})
	}
	if err := errors.Join(runs.Wait(), context.Cause(cmd.Context())); err != nil {
		return err
	}
	summary := cmd.OutOrStdout()
	if flags.json {
		summary = cmd.ErrOrStderr()
	}
	passed := sweep.statuses[history.Pass]
	fmt.Fprintf(summary, "\n%s: %d passed, %d failed, %d inconclusive\nIn all: %s\nReplay: %s\n", sweep.shown.Subject,
		passed, sweep.statuses[history.Violated], sweep.statuses[history.Inconclusive], chaosTotals(sweep.totals), sweep.shown.Replay)
	if err := writeChaosReport(cmd, flags.report, sweep.shown); err != nil || passed == flags.runs {
		return err
	}
	return fmt.Errorf("%d of %d runs did not pass", flags.runs-passed, flags.runs)
}

func (s *chaosSweep) add(w io.Writer, result *chaos.Result, asJSON bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	verdict := result.Verdict
	s.statuses[verdict.Status]++
	s.totals.Grants += verdict.Totals.Grants
	s.totals.Faults += verdict.Totals.Faults
	s.totals.RefusedWrites += verdict.Totals.RefusedWrites
	s.totals.LostUpdates += verdict.Totals.LostUpdates
	s.totals.Overlaps += verdict.Totals.Overlaps
	if s.shown == nil || s.shown.Verdict.Status == history.Pass {
		s.shown = result
	}
	if asJSON {
		return report.JSON(w, result)
	}
	var notPassed []string
	for _, property := range verdict.Properties {
		if property.Status == history.Violated || property.Status == history.Inconclusive {
			notPassed = append(notPassed, property.Name)
		}
	}
	line := fmt.Sprintf("seed %-4d %-12s %s", result.Seed, verdict.Status, chaosTotals(verdict.Totals))
	if len(notPassed) > 0 {
		line += fmt.Sprint(" ", notPassed)
	}
	_, err := fmt.Fprintln(w, line)
	return err
}

func chaosTotals(t history.Totals) string {
	return fmt.Sprintf("grants %d, faults %d, stale writes refused %d, updates lost %d, overlapping leases %d",
		t.Grants, t.Faults, t.RefusedWrites, t.LostUpdates, t.Overlaps)
}

// checkChaosReportPath catches a mistyped path before the run, not after it.
func checkChaosReportPath(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("--report needs a file, and %s is a directory", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}

func writeChaosReport(cmd *cobra.Command, path string, result *chaos.Result) error {
	if path == "" {
		return nil
	}
	var page bytes.Buffer
	if err := report.HTML(&page, result); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o666); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Report: %s\n", path)
	return nil
}
