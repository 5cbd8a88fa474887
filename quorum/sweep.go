package quorum

import (
	"context"
	"errors"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

// stragglerGrace is how much longer than a majority the other nodes get, where
// their answers are welcome but not needed.
const stragglerGrace = 50 * time.Millisecond

var errNotAsked = errors.New("not asked")

// sweeping is the rules of a round of node steps, which wants every answer.
var sweeping = &rules{
	ballot: func(_ *roster.Member, a link.Answer) (tally.Ballot, error) {
		if a.Report == nil {
			return tally.Void, a.Err
		}
		return tally.Yes, nil
	},
	enough: func(t tally.Tally) bool { return t.Pending() == 0 },
}

// patience is whom a sweep waits for.
type patience bool

const (
	everyNode      patience = true
	connectedNodes patience = false // and the others only briefly, unless a majority needs them
)

// sweep runs node steps and returns the reports by node, nil for no answer.
// The client's view has seen them too.
func (c *Client) sweep(ctx context.Context, steps roster.Steps, wait patience) []*script.Report {
	r := c.newRound(c.view(), sweeping)
	for node := range c.links {
		if step, asked := steps[node]; asked {
			r.send(node, link.Request{NodeStep: &step})
		} else {
			r.abstain(node, errNotAsked)
		}
	}
	// A link answers or fails each request within its own time limits.
	for r.await(ctx, stragglerGrace); ctx.Err() == nil && r.worthWaiting(wait); {
		r.await(ctx, stragglerGrace)
	}
	r.withdraw()

	reports := make([]*script.Report, len(c.links))
	for node, a := range r.snapshot() {
		reports[node] = a.report
	}
	return reports
}

func (r *round) worthWaiting(wait patience) bool {
	pending := r.where((*answer).pending)
	if pending == 0 || wait == everyNode {
		return pending != 0
	}
	connected := 0
	for node, l := range r.client.links {
		if _, ok := l.RoundTrip(); ok && pending.has(node) {
			return true
		} else if ok {
			connected++
		}
	}
	q, v := tally.Majority(len(r.answers)), r.client.view()
	return connected < q || v.Serving < q && v.Serving+pending.size() >= q
}

// probe refreshes the view. If ctx cuts it short, the nodes that have yet to
// answer are unreachable in the result, whatever they said before.
func (c *Client) probe(ctx context.Context, wait patience) *view {
	reports := c.sweep(ctx, c.view().Each(roster.Any, script.Probe), wait)
	v := c.view()
	if ctx.Err() != nil {
		return &view{v.Only(reports), v.outdated}
	}
	return v
}

// survey runs a step on the nodes of v that the filter accepts, and returns the
// view made of those answers alone.
func (c *Client) survey(ctx context.Context, v *view, accept func(roster.Member) bool, step func() script.NodeStep) *roster.View {
	return v.Only(c.sweep(ctx, v.Each(accept, step), connectedNodes))
}

func reachable(m roster.Member) bool { return m.Report != nil }
