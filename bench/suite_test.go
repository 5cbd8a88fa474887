package bench_test

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"image/png"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorumlock/quorumlock/bench"
	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/internal/testenv"
	"github.com/quorumlock/quorumlock/quorum"
)

func TestSuiteMeasuresEverythingAndLeavesOnlyWhatItFound(t *testing.T) {
	t.Parallel()
	c, nodes := startNodes(t, cluster.Config{Nodes: 3, RedisServer: testenv.RedisServer(t), ServerArgs: []string{"--requirepass", "hunter2"}})
	// The prefix is also a pattern that does not match itself.
	nodes.Password, nodes.Prefix = "hunter2", "[a]pp:"
	for _, node := range c.Nodes() {
		_, err := node.Do("SET", "[a]pp:mine", "data")
		must(t, err)
	}
	report, err := bench.Suite{
		Nodes: nodes, Duration: 100 * ms, Worker: suiteWorker,
		Points: []bench.Point{{Nodes: 3, Callers: 3, Processes: 1}, {Nodes: 1, Callers: 3, Processes: 2}},
		Progress: func(_ int, step string) {
			if step != "renewal" {
				return
			}
			keys := keysOf(t, c.Node(0))
			meta := keys[slices.IndexFunc(keys, func(key string) bool { return strings.HasSuffix(key, "__quorumlock") })]
			_, err := c.Node(0).Do("SET", strings.TrimSuffix(meta, "__quorumlock")+"stray", "")
			must(t, err)
		},
	}.Run(t.Context())
	must(t, err)
	for _, node := range c.Nodes() {
		if keys := keysOf(t, node); !slices.Equal(keys, []string{"[a]pp:mine"}) {
			t.Errorf("%s has %q", node.Addr(), keys)
		}
	}
	for _, m := range report.Measurements {
		if m.Cycle.Errors()+m.Renewal.Latency.Errors > 0 || m.Cycle.Acquire.Count() == 0 || m.Renewal.Latency.Count() == 0 ||
			m.Cycle.CountedGrants != m.Cycle.Acquire.Count() || len(m.Cycle.Cycles) != 3 ||
			len(m.Network.Nodes) != m.Point.Nodes || (m.Contention != nil) != (m.Point.Processes == 1) {
			t.Errorf("%v: %+v, %+v", m.Point, m, m.Cycle)
		}
	}
	if share := report.Measurements[1].Cycle.OneRoundTripShare(); share != 1 {
		t.Errorf("one node cannot disagree with itself, but the share of one round trip is %v", share)
	}
	for format, text := range texts(t, report) {
		if strings.Contains(text, "hunter2") || strings.Contains(text, "no measure") {
			t.Errorf("the %s has a password or a wrong warning:\n%s", format, text)
		}
	}
}

func texts(t *testing.T, report *bench.Report) map[string]string {
	t.Helper()
	var table, plot strings.Builder
	must(t, report.WriteTable(&table))
	must(t, report.WritePlot(&plot, bench.SVG))
	must(t, xml.Unmarshal([]byte(plot.String()), new(struct{})))
	encoded, err := json.Marshal(report)
	must(t, err)
	return map[string]string{"table": table.String(), "plot": plot.String(), "JSON": string(encoded)}
}

func TestDelayReachesEveryMeasurementAndMiniredisIsLabelled(t *testing.T) {
	t.Parallel()
	const delay = 10 * ms
	report, err := bench.Suite{
		Nodes: bench.Nodes{Options: quiet}, Duration: 100 * ms, Rate: 50, Worker: suiteWorker,
		Points: bench.Grid([]int{1}, []int{2}, []int{1, 2}, []time.Duration{delay}),
	}.Run(t.Context())
	must(t, err)
	for _, m := range report.Measurements {
		for i, latency := range []bench.Latency{m.Cycle.Acquire, m.Cycle.Release, m.Renewal.Latency, m.Network.Floor, m.Network.Nodes[0].Ping} {
			if fastest := latency.Percentile(1); fastest < delay {
				t.Errorf("%v: latency %d is %v", m.Point, i, fastest)
			}
		}
	}
	outputs := texts(t, report)
	for format, text := range outputs {
		if !strings.Contains(text, "no measure of Redis") {
			t.Errorf("the %s has no warning", format)
		}
	}
	for _, want := range []string{"acquire", "release", "renewal", "hand-over", "p99.9", "PING floor", "one round trip", "2 processes, 10ms delay"} {
		if !strings.Contains(outputs["table"], want) {
			t.Errorf("the table lacks %q:\n%s", want, outputs["table"])
		}
	}
	var image bytes.Buffer
	must(t, report.WritePlot(&image, bench.PNG))
	_, err = png.Decode(&image)
	must(t, err)
}

func TestInterruptedSuiteLeavesNothing(t *testing.T) {
	t.Parallel()
	c, nodes := startNodes(t, cluster.Config{Nodes: 3})
	for _, last := range []string{"round trips", "acquire and release", "renewal", "hand-over"} {
		ctx, cancel := context.WithCancel(t.Context())
		point := bench.Point{Nodes: 3, Callers: 4, Processes: 1}
		_, err := bench.Suite{
			Nodes: nodes, Duration: 100 * ms, Points: []bench.Point{point, point},
			Progress: func(index int, step string) {
				switch {
				case index > 0:
					<-ctx.Done() // so that the suite cannot finish before a late timer
				case step == last:
					time.AfterFunc(10*ms, cancel)
				}
			},
		}.Run(ctx)
		cancel()
		if !errors.Is(err, context.Canceled) {
			t.Errorf("interrupted in %s: %v", last, err)
		}
		for _, node := range c.Nodes() {
			if keys := keysOf(t, node); len(keys) > 0 {
				t.Fatalf("interrupted in %s: %s has %q", last, node.Addr(), keys)
			}
		}
	}
}

func TestScratchWithANodeDown(t *testing.T) {
	t.Parallel()
	c, nodes := startNodes(t, cluster.Config{Nodes: 3})
	scratch, err := bench.NewScratch(t.Context(), nodes)
	must(t, err)
	must(t, c.Node(0).Kill())
	if err := scratch.Close(); !errors.Is(err, bench.ErrLeftBehind) || !strings.Contains(err.Error(), scratch.Prefix) {
		t.Errorf("Close must name the key that it left: %v", err)
	}
	if _, err := bench.NewScratch(t.Context(), nodes); err == nil || errors.Is(err, bench.ErrLeftBehind) || !strings.Contains(err.Error(), c.Node(0).Addr()) {
		t.Errorf("NewScratch must name the node, having written nothing: %v", err)
	}
	if keys := keysOf(t, c.Node(1)); len(keys) > 0 {
		t.Errorf("a live node has %q", keys)
	}
}

func TestFloorIsTheFastestMajority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, nodes := startNodes(t, cluster.Config{InMemory: true})
		links, delays := c.NewClient(), []time.Duration{50 * ms, 10 * ms, 40 * ms, 30 * ms, 20 * ms}
		for node, delay := range delays {
			links.Delay(delay, node)
		}
		nodes.Dial = links.Dial
		network, err := bench.Probe(t.Context(), nodes, time.Second)
		must(t, err)
		for node, delay := range delays {
			near(t, network.Nodes[node].Node, network.Nodes[node].Ping.Percentile(50), delay)
		}
		near(t, "the floor", network.Floor.Percentile(50), 30*ms)

		must(t, c.Node(2).Freeze())
		if _, err := bench.Probe(t.Context(), nodes, time.Second); err == nil {
			t.Error("a frozen node passed the probe")
		}
	})
}

func TestProbeLeavesOutASlowFirstExchange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, nodes := startNodes(t, cluster.Config{Nodes: 1, InMemory: true})
		links := c.NewClient()
		links.Delay(10 * ms)
		nodes.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := links.Dial(ctx, network, address)
			time.AfterFunc(50*ms, links.Disturb(cluster.LinkFault{BlockRequests: true}).Heal)
			return conn, err
		}
		network, err := bench.Probe(t.Context(), nodes, time.Second)
		must(t, err)
		near(t, "the slowest PING", network.Nodes[0].Ping.Percentile(100), 10*ms)
	})
}

func TestSweepFitsTheNodes(t *testing.T) {
	local := fmt.Sprint(bench.Suite{}.Sweep())
	for _, want := range []string{"1 node,", "3 nodes", "5 nodes", "7 nodes", "1 caller ", "256 callers", "4 processes", " 1ms", "20ms"} {
		if !strings.Contains(local, want) {
			t.Errorf("no %q in %s", want, local)
		}
	}
	own := bench.Suite{Nodes: bench.Nodes{Addresses: make([]string, 3)}}.Sweep()
	if len(own) != 6 || slices.ContainsFunc(own, func(p bench.Point) bool { return p.Nodes > 3 || p.Delay > 0 }) {
		t.Errorf("on three of the user's nodes: %v", own)
	}
}

func TestBadSuitesAreRefusedBeforeAnyStep(t *testing.T) {
	_, nodes := startNodes(t, cluster.Config{Nodes: 1})
	good := bench.Point{Nodes: 1, Callers: 1, Processes: 1}
	for want, bad := range map[string]bench.Point{
		"1 to 15 nodes":   {Callers: 1, Processes: 1},
		"has only 1":      {Nodes: 3, Callers: 1, Processes: 1},
		"only to local":   {Nodes: 1, Callers: 1, Processes: 1, Delay: ms},
		"from 0 to 250ms": {Nodes: 1, Callers: 1, Processes: 1, Delay: time.Second},
		"as many callers": {Nodes: 1, Callers: 1, Processes: 2},
	} {
		_, err := bench.Suite{
			Nodes: nodes, Duration: ms, Points: []bench.Point{good, bad}, Progress: func(int, string) { t.Error("a step began") },
		}.Run(t.Context())
		if !errors.Is(err, quorum.ErrConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: %v, want %q", bad, err, want)
		}
	}
}
