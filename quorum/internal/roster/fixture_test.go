package roster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/script"
)

var (
	epoch   = time.Unix(1_800_000_000, 0)
	errDown = errors.New("connection refused")
)

type report = script.Report

func address(node int) string { return string(rune('a' + node)) }

func membersOf(n int) string { return EncodeMembers(strings.Split("abcdefg"[:n], "")) }

// reports reads a letter for each node: Serving, Cooling, Marked, Lost, or - for down.
func reports(states string) []*report {
	all := make([]*report, len(states))
	for node, state := range states {
		r := &report{Format: script.Format, Version: "7.0.15", RunID: "run-" + address(node), Gen: "life-" + address(node) + ":0"}
		switch state {
		case 'C':
			r.Cooldown = time.Second
			fallthrough
		case 'S':
			r.Admitted, r.ID, r.Members = true, address(node), membersOf(len(states))
		case 'L':
			r.Lost, r.Gen = true, ""
		case '-':
			r = nil
		}
		all[node] = r
	}
	return all
}

// heard returns the nodes of a client that has had only these reports.
func heard(reports []*report) []Node {
	nodes := make([]Node, len(reports))
	for node, r := range reports {
		nodes[node] = Node{Address: address(node)}.Fail(errDown)
		if r != nil {
			nodes[node] = nodes[node].Record(r, epoch)
		}
	}
	return nodes
}

func viewOf(states string) *View { return Assess(heard(reports(states))) }

func nodesOf(steps Steps) []int { return slices.Sorted(maps.Keys(steps)) }

// arguments spells a step out, with its counters in order.
func arguments(step script.NodeStep) string {
	_, args := script.NewSpace("").Node(step)
	fixed := min(len(args), 3+8)
	var counters []string
	for pair := range slices.Chunk(args[fixed:], 2) {
		counters = append(counters, fmt.Sprint(pair))
	}
	slices.Sort(counters)
	return fmt.Sprint(args[3:fixed], counters)
}

func wantStep(t *testing.T, steps Steps, node int, want script.Admission) {
	t.Helper()
	step, ok := steps[node]
	if !ok {
		t.Fatalf("node %d gets no step", node)
	}
	if got, want := arguments(step), arguments(script.Admit(want)); got != want {
		t.Errorf("node %d gets\n%s, want\n%s", node, got, want)
	}
}

func wantMention(t *testing.T, err error, mention string) {
	t.Helper()
	if (err == nil) != (mention == "") || err != nil && !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want a mention of %q", err, mention)
	}
}
