package quorum

import (
	"context"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/roster"
)

// NodeState is a node's part in the deployment.
type NodeState string

// Only serving nodes vote.
const (
	NodeServing     = NodeState(roster.Serving)
	NodeCooling     = NodeState(roster.Cooling)     // restored, and waiting out leases that it may have forgotten
	NodeRecovering  = NodeState(roster.Recovering)  // new, restarted or flushed, and not yet restored
	NodeUnreachable = NodeState(roster.Unreachable) // no connection, or no reply in time
	NodeRefused     = NodeState(roster.Refused)     // not safe or not usable as it is set up
)

// NodeHealth is the state of one node.
type NodeHealth struct {
	Address   string // without credentials
	ID        string // empty if unknown
	State     NodeState
	Cooling   time.Duration // how much longer
	RoundTrip time.Duration // the fastest on the current connection
	Err       error         // why it does not serve, with the remedy if it is refused
}

// Health asks every node for its state, in the order given to New. It starts no
// recovery. The error is nil if a lock could be granted, and otherwise what
// TryAcquire would say; the states are returned either way.
func (c *Client) Health(ctx context.Context) ([]NodeHealth, error) {
	const op = "health"
	ctx, done, err := c.begin(ctx, op)
	if err != nil {
		return nil, err
	}
	defer done()

	v, now := c.probe(ctx, everyNode), time.Now()
	health := make([]NodeHealth, len(v.Nodes))
	for node, m := range v.Nodes {
		health[node] = NodeHealth{Address: m.Address, ID: m.ID, State: NodeState(m.State), Cooling: m.CoolingLeft(now), Err: m.Why(now)}
		health[node].RoundTrip, _ = c.links[node].RoundTrip()
	}
	if !v.Ready() {
		return health, c.gaveUp(ctx, op, "", v.obstacle(op, ""))
	}
	return health, nil
}

// WaitServing recovers nodes and waits until every one serves. Call it between
// the steps of a rolling restart. It fails at once if a node is refused.
func (c *Client) WaitServing(ctx context.Context) error {
	const op = "wait for the nodes"
	ctx, done, err := c.begin(ctx, op)
	if err != nil {
		return err
	}
	defer done()

	// What the client knew before may be from before a restart.
	c.probe(ctx, everyNode)
	v := c.monitor.await(ctx, func(*view) bool { return false })
	for ctx.Err() != nil || !v.Ready() || v.Serving < len(v.Nodes) {
		if ctx.Err() != nil || v.Conflict != nil || v.Count(roster.Refused) > 0 {
			return c.gaveUp(ctx, op, "", v.lacking(op))
		}
		select {
		case <-v.outdated:
		case <-ctx.Done():
		}
		v = c.view()
	}
	return nil
}
