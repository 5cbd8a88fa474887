package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/bench"
	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/internal/testenv"
	"github.com/quorumlock/quorumlock/quorum"
)

func TestMain(m *testing.M) {
	// A stall of a busy machine must not pass for an outage, or end a lock.
	ourOptions = append(ourOptions, quorum.WithNodeTimeout(20*time.Second))
	redsyncOptions = []redsync.Option{redsync.WithExpiry(time.Minute), redsync.WithTimeoutFactor(0.5)}
	if slices.Equal(os.Args[1:], []string{workerArgument}) {
		main()
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Tests with an arena are not parallel, because it counts goroutines.
func testArena(t *testing.T) *arena {
	t.Helper()
	o := &options{redisServer: testenv.RedisServer(t), etcd: "etcd", duration: 30 * time.Millisecond, rounds: 1}
	a, err := newArena(o, nil, io.Discard)
	must(t, err)
	t.Cleanup(func() { must(t, a.nodes.Close()) })
	return a
}

func TestCommandPrintsTablesAndJSON(t *testing.T) {
	file := filepath.Join(t.TempDir(), "peers.json")
	var table strings.Builder
	must(t, execute(t.Context(), []string{
		"-redis-server", testenv.RedisServer(t), "-duration", "30ms", "-rounds", "1", "-json", file,
		"-cases", "^(processes-16|delay-1ms|dead|frozen-memory)$", "-subjects", `quorumlock|rueidis\+`,
	}, &table, io.Discard))
	for _, want := range []string{"| redsync/rueidis+failfast |", "at least 2x the best redsync", "KB over healthy"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("no %q in:\n%s", want, &table)
		}
	}
	text, err := os.ReadFile(file)
	must(t, err)
	var r report
	must(t, json.Unmarshal(text, &r))
	if len(r.Cases) != 4 {
		t.Fatalf("%d cases, want 4", len(r.Cases))
	}
	if delayed := r.Cases[1].Samples[ours][0].Figures; delayed[p50] < 1000 || delayed[floor] < 1000 {
		t.Errorf("the delay must be in both the lock and the floor: %v", delayed)
	}
}

// A peer whose adapter did not really lock and unlock would look fast.
func TestEverySubjectExcludesAndReleases(t *testing.T) {
	a := testArena(t)
	check := func(ctx context.Context, _ *arena, s site) (*sample, error) {
		return withClients(s, 2, 2, func(clients ...bench.Subject) (*sample, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			name := s.lockName("lock")
			lock, err := clients[0].Acquire(ctx, name)
			if err != nil {
				return nil, err
			}
			brief, cancelBrief := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancelBrief()
			if _, err := clients[1].Acquire(brief, name); err == nil {
				t.Errorf("%s has two holders", s.Subject)
			}
			if err := lock.Release(ctx); err != nil {
				return nil, err
			}
			// On another name, since a peer's abandoned request may yet take the first.
			for _, client := range clients {
				if lock, err = client.Acquire(ctx, name+"-passed"); err != nil {
					return nil, err
				}
				if err := lock.Release(ctx); err != nil {
					return nil, err
				}
			}
			return nil, nil
		})
	}
	seen := map[subject]bool{}
	for _, c := range allCases() {
		for _, s := range c.subjects {
			if seen[s] {
				continue
			}
			seen[s] = true
			t.Run(string(s), func(t *testing.T) {
				if _, err := exec.LookPath(a.etcd); s == etcdMutex && err != nil {
					testenv.Missing(t, "etcd")
				}
				_, err := a.trial(t.Context(), benchCase{nodes: c.nodes, measure: check}, s)
				must(t, err)
			})
		}
	}
}

func TestATrialOutlastsItsStragglersAndLeavesNoKey(t *testing.T) {
	a := testArena(t)
	var finished atomic.Bool
	_, err := a.trial(t.Context(), benchCase{nodes: nodeCount, measure: func(_ context.Context, a *arena, s site) (*sample, error) {
		go func() {
			time.Sleep(200 * time.Millisecond)
			_, err := a.nodes.Node(4).Do("SET", s.lockName("late"), "")
			finished.Store(err == nil)
		}()
		return nil, nil
	}}, redsyncRedigo)
	must(t, err)
	if keys, err := redis.Int(a.nodes.Node(4).Do("DBSIZE")); !finished.Load() || keys != 0 || err != nil {
		t.Errorf("straggler finished: %v; %d keys left: %v", finished.Load(), keys, err)
	}
}

func TestErrorsBeforeAFaultAreCounted(t *testing.T) {
	a := testArena(t)
	needReplicas := func(node *cluster.Node, count int) error {
		_, err := node.Do("CONFIG", "SET", "min-replicas-to-write", count)
		return err
	}
	cure := func(node *cluster.Node) error { return needReplicas(node, 0) }
	for _, measure := range []measurement{latencyAfter(cure), memoryAfter(cure)} {
		result, err := a.trial(t.Context(), benchCase{nodes: 1, measure: func(ctx context.Context, a *arena, s site) (*sample, error) {
			must(t, needReplicas(a.nodes.Node(0), 1))
			return measure(ctx, a, s)
		}}, bsmLock)
		must(t, err)
		if result.Figures[failures] == 0 || result.firstError == "" {
			t.Errorf("%v, first error %q", result.Figures, result.firstError)
		}
	}
}

// The nodes would be miniredis, reported as Redis.
func TestAnEmptyServerNameIsRefused(t *testing.T) {
	if _, err := parseOptions([]string{"-redis-server", ""}, io.Discard); err == nil {
		t.Error("it was accepted")
	}
}

func TestHeldLeasesAreWeighed(t *testing.T) {
	a := testArena(t)
	result, err := a.trial(t.Context(), benchCase{nodes: nodeCount, measure: heldLeases(300, 50*time.Millisecond)}, ours)
	must(t, err)
	if count, ok := result.Figures[lost]; !ok || count != 0 || result.Figures[leaseBytes] <= 0 {
		t.Errorf("%v", result.Figures)
	}
}

func TestFaultsStrikeTheFirstTwoNodes(t *testing.T) {
	a := testArena(t)
	must(t, fault((*cluster.Node).Kill).strike(a))
	for index, node := range a.nodes.Nodes() {
		if _, err := node.Do("PING"); (err != nil) != (index < 2) {
			t.Errorf("node %d: %v", index, err)
		}
	}
}

func rounds(f figure, values ...float64) (all []*sample) {
	for _, value := range values {
		all = append(all, &sample{Figures: figures{f: value, failures: 0}})
	}
	return all
}

func TestTargetsAreMediansOfRatiosToTheBestPeer(t *testing.T) {
	measured := func(f figure) samples {
		return samples{
			ours:           rounds(f, 30, 100, 400),
			redsyncRueidis: rounds(f, 10, 50, 100),
			redsyncRedigo:  rounds(f, 60, 20, 25),
			etcdMutex:      rounds(f, 1, 999, 999),
		}
	}
	failing := measured(throughput)
	failing[ours][2].Figures[failures] = 1
	faster := overBest(throughput, subject.isRedsync)
	for _, test := range []struct {
		target  target
		samples samples
		ratios  series
		want    outcome
	}{
		{target{"met exactly", faster, atLeast(3)}, measured(throughput), series{3, 2, 4}, met},
		{target{"missed", faster, atLeast(3.1)}, measured(throughput), series{3, 2, 4}, missed},
		{target{"with an error", faster, atLeast(1)}, failing, series{3, 2, 4}, failed},
		{target{"no peer", faster, atLeast(0)}, samples{ours: rounds(throughput, 1)}, nil, notMeasured},
		{target{"latency", overBest(p50, subject.isRedsync), atMost(4)}, measured(p50), series{0.5, 5, 16}, missed},
	} {
		if v := test.target.judge(test.samples, nil); v.Outcome != test.want || !slices.Equal(v.Rounds, test.ratios) {
			t.Errorf("%+v, want %v and %s", v, test.ratios, test.want)
		}
	}
}

func TestRoundsRotateTheChosenSubjects(t *testing.T) {
	chosen := choose(allCases(), regexp.MustCompile("^single$"), regexp.MustCompile("quorumlock|redigo"))[0].subjects
	var first []subject
	for round := range 3 {
		order := rotated(chosen, round, 3)
		if first = append(first, order[0]); len(order) != 3 {
			t.Errorf("round %d: %v", round, order)
		}
	}
	if !slices.Equal(first, chosen) {
		t.Errorf("the rounds began with %v, want each of %v", first, chosen)
	}
}
