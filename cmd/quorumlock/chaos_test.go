package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quorumlock/quorumlock/chaos"
)

func runChaosCommand(t *testing.T, line string, more ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	cmd := newChaosCommand()
	cmd.SilenceUsage = true
	cmd.SetArgs(append(strings.Fields(line), more...))
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

// Counts end these runs, not time, so a slow machine only makes them longer.
const briefChaos = "--clients 2 --duration 1m0s --faults pause --think 10ms --until-faults 2 --until-grants 60 --workloads stock"

func TestChaosPassesAndWritesAReport(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "report.html")
	out, err := runChaosCommand(t, briefChaos+" --seed 5 --report", path)
	if err != nil || !strings.Contains(out, "PASS: quorumlock") || !strings.Contains(out, "Replay: quorumlock chaos --seed 5 "+briefChaos+"\n") {
		t.Errorf("%v:\n%s", err, out)
	}
	if page, err := os.ReadFile(path); err != nil || !strings.Contains(string(page), "<title>PASS") {
		t.Errorf("report: %v", err)
	}
}

func TestChaosSweepFailsTheControl(t *testing.T) {
	t.Parallel()
	out, err := runChaosCommand(t, briefChaos+" --subject plain-redlock --seed 5 --runs 2 --parallel 2")
	if err == nil || !regexp.MustCompile(`(?s)seed 6 +violated.*0 passed, 2 failed`).MatchString(out) {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestChaosWithNoFaultsIsInconclusive(t *testing.T) {
	t.Parallel()
	out, err := runChaosCommand(t, "--duration 10ms --workloads counter --json")
	var result chaos.Result
	if err == nil || json.Unmarshal([]byte(out), &result) != nil || result.Verdict.Status != "inconclusive" {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestChaosNamesABadFlag(t *testing.T) {
	for line, want := range map[string]string{
		"--subject redlock":         "plain-redlock",
		"--workloads bank":          "stock",
		"--faults pauses":           "partition",
		"--duration 0":              "above zero",
		"--runs 0":                  "at least 1",
		"--redis-server not-redis":  "not-redis",
		"--report no/such/dir.html": "--report",
	} {
		if _, err := runChaosCommand(t, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestChaosReplayQuotesAPath(t *testing.T) {
	if got := chaosShellWord("/my files/it's"); got != `'/my files/it'\''s'` {
		t.Error(got)
	}
}
