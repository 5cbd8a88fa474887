package main

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/quorum"
)

type benchCase struct {
	name, title string
	nodes       int
	subjects    []subject
	measure     measurement
	once        bool // it is long, and compares no subjects
	columns     []figure
	targets     []target
}

var (
	redsyncDefault  = []subject{redsyncRueidis, redsyncGoRedis, redsyncPipelined, redsyncRedigo}
	redsyncFailFast = []subject{redsyncRueidis + failFast, redsyncDelayed + failFast, redsyncGoRedis + failFast, redsyncPipelined + failFast, redsyncRedigo + failFast}
	oursAndRedsync  = slices.Concat([]subject{ours}, redsyncDefault, redsyncFailFast)
	everyQuorumLock = slices.Concat(oursAndRedsync, []subject{etcdMutex})
	contenders      = []subject{ours, redsyncGoRedis, etcdMutex, localMutex}

	contentionColumns = []figure{throughput, p50, p99, fairness, handOver, totalCPU, overlaps, failures}
	loadColumns       = []figure{throughput, p50, p99, p999, clientCPU, serverCPU, failures}
	latencyColumns    = []figure{p50, p99, releaseP50, floor, failures}
)

func allCases() []benchCase {
	return []benchCase{
		callersCase(16), callersCase(256),
		processesCase(16), processesCase(256),
		{
			name: "single", title: "One caller", nodes: nodeCount,
			subjects: everyQuorumLock, measure: oneCaller(0), columns: latencyColumns,
			targets: []target{{"acquire p50 at most 1.15x redsync fail-fast", overBest(p50, subject.isFailFast), atMost(1.15)}},
		},
		delayCase(time.Millisecond), delayCase(20 * time.Millisecond),
		faultCase("frozen", (*cluster.Node).Freeze), memoryCase("frozen", (*cluster.Node).Freeze),
		faultCase("dead", (*cluster.Node).Kill), memoryCase("dead", (*cluster.Node).Kill),
		{
			name: "one-node", title: "One node, 256 callers", nodes: 1,
			subjects: []subject{ours, rueidisLock, rueidisLockDelayed, bsmLock, bsmPipelined}, measure: distinctNames(256), columns: loadColumns,
			targets: []target{{"throughput at least 2x rueidislock", overBest(throughput, subject.isRueidisLock), atLeast(2)}},
		},
		leasesCase(10_000),
		leasesCase(100_000, target{"CPU for each lease at most 1.25x that of 10,000", overCase("leases-10k", leaseCPU), atMost(1.25)}),
		contentionCase(32, 4,
			target{"grants at least 1.3x redsync", overBest(throughput, subject.isRedsync), atLeast(1.3)},
			target{"p99 wait at most 0.1x redsync", overBest(p99, subject.isRedsync), atMost(0.1)},
			target{"Jain index at least 0.99", ourFigure(fairness), atLeast(0.99)}),
		contentionCase(320, 5,
			target{"hand-over p50 at most 1.25x that of 32", overCase("contention-32", handOver), atMost(1.25)},
			target{"CPU for each hand-over at most 1.25x that of 32", overCase("contention-32", totalCPU), atMost(1.25)}),
		{
			name: "contention-paused", title: "32 clients, one name, 1 ms hold, 1 ms between locks", nodes: nodeCount,
			subjects: contenders, measure: contention(32, 4, time.Millisecond), columns: contentionColumns,
		},
	}
}

func callersCase(callers int) benchCase {
	return benchCase{
		name: fmt.Sprint("callers-", callers), title: fmt.Sprint(callers, " callers, distinct names"), nodes: nodeCount,
		subjects: everyQuorumLock, measure: distinctNames(callers), columns: loadColumns,
		targets: []target{{"throughput at least 3x the best redsync", overBest(throughput, subject.isRedsync), atLeast(3)}},
	}
}

func processesCase(callers int) benchCase {
	return benchCase{
		name: fmt.Sprint("processes-", callers), title: fmt.Sprint(callers, " callers in four processes"), nodes: nodeCount,
		subjects: oursAndRedsync, measure: fromProcesses(4, callers), columns: []figure{throughput, p50, p99, p999, oneRoundTrip, failures},
		targets: []target{
			{"throughput at least 2x the best redsync", overBest(throughput, subject.isRedsync), atLeast(2)},
			{"at least 95% of grants in one round trip", ourFigure(oneRoundTrip), atLeast(95)},
		},
	}
}

func delayCase(delay time.Duration) benchCase {
	return benchCase{
		name: fmt.Sprint("delay-", delay), title: fmt.Sprintf("One caller, %d ms added to each round trip", delay.Milliseconds()), nodes: nodeCount,
		subjects: []subject{ours, redsyncRueidis + failFast}, measure: oneCaller(delay), columns: latencyColumns,
		targets: []target{{"acquire p50 at most 1.1x the quorum round trip", ourRatio(p50, floor), atMost(1.1)}},
	}
}

func faultCase(state string, f fault) benchCase {
	return benchCase{
		name: state, title: "One caller, two nodes " + state, nodes: nodeCount,
		subjects: []subject{ours, redsyncRueidis, redsyncRueidis + failFast}, measure: latencyAfter(f),
		columns: []figure{healthyP50, p50, p99, slowest, throughput, failures},
		targets: []target{{"acquire p50 at most 1.2x healthy", ourRatio(p50, healthyP50), atMost(1.2)}},
	}
}

func memoryCase(state string, f fault) benchCase {
	return benchCase{
		name: state + "-memory", title: "16 callers, two nodes " + state, nodes: nodeCount, once: true,
		subjects: []subject{ours}, measure: memoryAfter(f), columns: []figure{throughput, peakGrowth, lastGrowth, failures},
		targets: []target{{"memory ends within 1,000 KB of healthy", ourFigure(lastGrowth), atMost(1000)}},
	}
}

func leasesCase(count int, more ...target) benchCase {
	return benchCase{
		name: fmt.Sprintf("leases-%dk", count/1000), title: number(float64(count)) + " leases held", nodes: nodeCount, once: true,
		// Four whole periods of renewal, which is more than one TTL.
		subjects: []subject{ours}, measure: heldLeases(count, quorum.DefaultTTL*4/3),
		columns: []figure{acquireRate, lost, leaseBytes, clientCores, serverCores, leaseCPU},
		targets: append([]target{
			{"none lost", ourFigure(lost), atMost(0)},
			{"under 2,000 bytes each", ourFigure(leaseBytes), atMost(2000)},
		}, more...),
	}
}

func contentionCase(clients, durations int, targets ...target) benchCase {
	return benchCase{
		name: fmt.Sprint("contention-", clients), title: fmt.Sprint(clients, " clients, one name, 1 ms hold"), nodes: nodeCount,
		subjects: contenders, measure: contention(clients, durations, 0), columns: contentionColumns, targets: targets,
	}
}

func choose(cases []benchCase, names, subjects *regexp.Regexp) (chosen []benchCase) {
	for _, c := range cases {
		c.subjects = slices.DeleteFunc(slices.Clone(c.subjects), func(s subject) bool { return !subjects.MatchString(string(s)) })
		if names.MatchString(c.name) && len(c.subjects) > 0 {
			chosen = append(chosen, c)
		}
	}
	return chosen
}
