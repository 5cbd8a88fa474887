package quorum

import (
	"context"
	"log/slog"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/script"
)

// nodeSet has a bit for each node, by its index in the client's list.
type nodeSet uint32

func (s nodeSet) size() int         { return bits.OnesCount32(uint32(s)) }
func firstNodes(n int) nodeSet      { return 1<<n - 1 }
func oneNode(i int) nodeSet         { return 1 << i }
func (s nodeSet) has(node int) bool { return s&oneNode(node) != 0 }

// view is the client's knowledge of the nodes at one moment. Taking one is what
// freezes the gens for a round.
type view struct {
	*roster.View
	outdated chan struct{} // closed when there is a newer view
}

func (v *view) admitted() (nodes nodeSet) {
	for node := range v.Nodes {
		if v.Nodes[node].Admitted() {
			nodes |= oneNode(node)
		}
	}
	return nodes
}

// gainsOn reports whether a node serves whose vote could not count in old.
func (v *view) gainsOn(old *view) bool {
	for node, m := range v.Nodes {
		if was := old.Nodes[node]; m.State == roster.Serving && (!was.Admitted() || was.Report.Gen != m.Report.Gen) {
			return true
		}
	}
	return false
}

// nodeTable keeps the current view, from what the links hear.
type nodeTable struct {
	client  *Client
	current atomic.Pointer[view]

	mu    sync.Mutex
	nodes []roster.Node
}

func newNodeTable(c *Client, nodes []roster.Node) *nodeTable {
	t := &nodeTable{client: c, nodes: nodes}
	t.current.Store(&view{roster.Assess(nodes), make(chan struct{})})
	return t
}

func (c *Client) view() *view { return c.nodes.current.Load() }

func (t *nodeTable) Reported(node int, report *script.Report) {
	kept := *report
	kept.Counters = nil
	t.update(node, func(n roster.Node) roster.Node { return n.Record(&kept, time.Now()) })
}

func (t *nodeTable) Failed(node int, err error) {
	t.update(node, func(n roster.Node) roster.Node { return n.Fail(err) })
}

func (t *nodeTable) Replied(node int, reply script.BatchReply, took time.Duration) bool {
	c := t.client
	m := &c.view().Nodes[node]
	c.observe(context.Background(), Event{Kind: EventNodeReply, Node: m.Address, Duration: took})
	if !m.Admitted() {
		return false
	}
	serving := reply.Standing == script.Serving
	if reply.Gen == m.Report.Gen && serving == (m.State == roster.Serving) {
		return serving
	}

	// The reply says that something changed; the monitor finds out the details.
	report := *m.Report
	if !roster.SameLife(reply.Gen, report.Gen) {
		report = script.Report{Format: script.Format, RunID: report.RunID, Lost: true}
	} else if report.Gen, report.Cooldown = reply.Gen, 0; !serving {
		report.Cooldown = max(m.CoolingLeft(time.Now()), time.Millisecond)
	}
	t.Reported(node, &report)
	return serving && report.Admitted
}

// forget drops what earlier reports showed, once the deployment is reset.
func (t *nodeTable) forget() {
	for node := range t.nodes {
		t.update(node, roster.Node.Forget)
	}
}

// update hears of a node from its own link only, so its reports are in order.
func (t *nodeTable) update(node int, change func(roster.Node) roster.Node) {
	t.mu.Lock()
	t.nodes[node] = change(t.nodes[node])
	after := &view{roster.Assess(t.nodes), make(chan struct{})}
	before := t.current.Swap(after)
	t.mu.Unlock()
	close(before.outdated)
	t.client.announce(before, after)
}

// announce tells of changes only, so a node that stays down is logged once.
func (c *Client) announce(before, after *view) {
	if after.Conflict != nil && before.Conflict == nil {
		c.logger.Error("quorumlock: the membership is in doubt, so no lock is granted", "cause", after.Conflict)
	}
	for i, m := range after.Nodes {
		was := before.Nodes[i]
		firstContact := was.Report == nil && was.Err == nil
		if m.State == was.State && (!firstContact || m.Err == nil) {
			continue
		}
		if was.Admitted() && m.State != roster.Serving {
			c.monitor.poke()
		}
		now := time.Now()
		why := m.Why(now)
		c.observe(context.Background(), Event{
			Kind: EventNodeState, Node: m.Address, State: NodeState(m.State), Duration: m.CoolingLeft(now), Err: why,
		})

		level := slog.LevelWarn
		switch {
		case m.State == roster.Refused:
			level = slog.LevelError
		case m.State == roster.Serving && (firstContact || was.State == roster.Recovering),
			m.State == roster.Recovering && firstContact,
			blind(m) && slices.ContainsFunc(before.Nodes, blind):
			level = slog.LevelDebug
		case m.State == roster.Serving, m.State == roster.Cooling && !blind(m):
			level = slog.LevelInfo
		}
		attrs := []any{"node", m.Address}
		if why != nil {
			attrs = append(attrs, "cause", why)
		}
		c.logger.Log(context.Background(), level, "quorumlock: node is "+string(m.State), attrs...)
	}
}

func blind(m roster.Member) bool { return m.State == roster.Cooling && m.Report.Blind }

// obstacle says why the view allows no lock, or has nodes with no vote.
func (v *view) obstacle(op, name string) *Error {
	err := &Error{Op: op, Name: name, Err: ErrNoQuorum}
	if v.Conflict != nil {
		return configError(op, name, "%v", v.Conflict)
	}
	if v.Misconfigured() {
		err = configError(op, name, "too many nodes are refused for a majority")
	}
	now := time.Now()
	for _, m := range v.Nodes {
		if why := m.Why(now); why != nil {
			err.Nodes = append(err.Nodes, NodeError{m.Address, why})
		}
	}
	return err
}
