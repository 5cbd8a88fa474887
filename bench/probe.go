package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const leastPings = 5

// Network is the round trips under a lock.
type Network struct {
	Nodes []RoundTrip `json:"nodes"`
	// Floor is the time to PING the fastest majority at once, from one
	// goroutine. No acquire can do less work.
	Floor Latency `json:"quorum_ping_floor"`
}

// RoundTrip is the time to PING one node.
type RoundTrip struct {
	Node string  `json:"node"`
	Ping Latency `json:"ping"`
}

// Probe pings each node and then the fastest majority, for about that long in
// all. Every node must answer.
func Probe(ctx context.Context, nodes Nodes, duration time.Duration) (*Network, error) {
	if len(nodes.Addresses) == 0 {
		return nil, errors.New("there are no nodes to probe")
	}
	var (
		network Network
		conns   []nodeConn
		median  = map[string]time.Duration{}
	)
	for _, address := range nodes.Addresses {
		conn, err := nodes.connect(ctx, address)
		if err != nil {
			return nil, err
		}
		defer conn.Abort()
		latency, err := ping(ctx, duration/2/time.Duration(len(nodes.Addresses)), conn)
		if err != nil {
			return nil, err
		}
		conns, median[conn.name] = append(conns, conn), latency.Percentile(50)
		network.Nodes = append(network.Nodes, RoundTrip{conn.name, latency})
	}
	slices.SortFunc(conns, func(a, b nodeConn) int { return cmp.Compare(median[a.name], median[b.name]) })
	var err error
	if network.Floor, err = ping(ctx, duration/2, conns[:len(conns)/2+1]...); err != nil {
		return nil, err
	}
	return &network, nil
}

func ping(ctx context.Context, duration time.Duration, conns ...nodeConn) (Latency, error) {
	// One deadline for all, because one for each PING would raise the floor.
	bounded, cancel := context.WithTimeoutCause(ctx, duration+commandTimeout, errors.New("no reply to PING in time"))
	defer cancel()
	for _, conn := range conns {
		defer context.AfterFunc(bounded, conn.Abort)()
	}
	var latency Latency
	// The first is not counted: through a proxy it waits for the onward connection.
	for end, first := time.Now().Add(duration), true; latency.Count() < leastPings || time.Now().Before(end); first = false {
		start := time.Now()
		for _, conn := range conns {
			_ = conn.Send("PING") // Receive reports a broken connection
			_ = conn.Flush()
		}
		for _, conn := range conns {
			if _, err := conn.Receive(); err != nil {
				return latency, fmt.Errorf("%s: %w", conn.name, cmp.Or(context.Cause(bounded), err))
			}
		}
		if !first {
			latency.record(time.Since(start), nil)
		}
	}
	return latency, nil
}
