package quorum

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/script"
)

// ReplaceNode puts a blank server in the place of one of this client's nodes,
// which you have stopped for good, and returns the id that it takes over. The
// new node cools and then serves clients that list it. List it with ?id= and
// that id, so that any client can recover it after a restart.
func (c *Client) ReplaceNode(ctx context.Context, oldAddress, newAddress string) (id string, err error) {
	const op = "replace node"
	ctx, done, err := c.begin(ctx, op)
	if err != nil {
		return "", err
	}
	defer done()

	pair, err := c.parse([]string{oldAddress, newAddress})
	if err != nil {
		return "", configError(op, "", "%v", err)
	}
	var endpoints []endpoint.Endpoint
	for _, l := range c.links {
		endpoints = append(endpoints, l.Endpoint)
	}
	at := slices.IndexFunc(endpoints, func(e endpoint.Endpoint) bool { return e.String() == pair[0].String() })
	if at < 0 {
		return "", configError(op, "", "%s is not in this client's list", pair[0])
	}
	v := c.probe(ctx, everyNode)
	old := v.Nodes[at]
	id = cmp.Or(pair[1].ID, old.ID, old.ListedID())
	switch {
	case old.State != roster.Unreachable:
		return "", configError(op, "", "%s still answers; stop it first", old.Address)
	case !v.CanRestore():
		return "", c.gaveUp(ctx, op, "", v.obstacle(op, ""))
	}

	endpoints[at] = pair[1]
	endpoints[at].ID = id
	next := c.sibling(endpoints)
	defer next.Close()
	next.probe(ctx, everyNode)
	next.recoverNodes(ctx, c.blindTTL())
	after := next.view()
	switch m := after.Nodes[at]; {
	case after.Conflict != nil || !m.Admitted():
		return "", c.gaveUp(ctx, op, "", after.lacking(op))
	case m.ID != id:
		return "", configError(op, "", "%s is already the member %q, not %q; use a blank server", m.Address, m.ID, id)
	}
	return id, nil
}

// Reset makes this client's nodes a new deployment, whatever they belonged to,
// and Bootstraps it. It cures a mistaken cooldown or conflicting member sets.
// Stop every other client first: you assert that no lease exists. All nodes
// must be reachable. They keep their counters, so tokens still grow.
func (c *Client) Reset(ctx context.Context) error {
	const op = "reset"
	ctx, done, err := c.begin(ctx, op)
	if err != nil {
		return err
	}
	defer done()
	if !c.monitor.suspend(ctx) {
		return interrupted(ctx, op, "", nil)
	}
	defer c.monitor.resume()

	v := c.probe(ctx, everyNode)
	if obstacle := v.unusable(op); obstacle != nil {
		return c.gaveUp(ctx, op, "", obstacle)
	}
	if slices.Contains(c.sweep(ctx, v.Each(roster.Any, script.Reset), everyNode), nil) {
		return c.gaveUp(ctx, op, "", c.view().lacking(op))
	}
	c.nodes.forget()
	return c.Bootstrap(ctx)
}

// TokenFloor returns a token that is at least as large as every one granted
// before the call, and smaller than every one granted after it, for all names.
// A guard can retire its marks up to it.
func (c *Client) TokenFloor(ctx context.Context) (fencing.Token, error) {
	const op = "token floor"
	ctx, done, err := c.begin(ctx, op)
	if err != nil {
		return 0, err
	}
	defer done()

	for range len(c.links) + 1 {
		v := c.readyView(ctx)
		if !v.Ready() {
			break
		}
		read := c.survey(ctx, v, roster.Member.Admitted, script.Read)
		floor := read.Highest()
		raised := c.survey(ctx, v, roster.Member.Admitted, func() script.NodeStep { return script.Raise(floor) })
		if v.Confirms(read) && v.Confirms(raised) {
			return fencing.Token(floor), nil
		}
	}
	return 0, c.gaveUp(ctx, op, "", c.view().obstacle(op, ""))
}

// sibling returns a quiet client with the same settings for other nodes.
func (c *Client) sibling(endpoints []endpoint.Endpoint) *Client {
	s := c.settings
	s.logger, s.observer = slog.New(slog.DiscardHandler), nil
	return start(s, endpoints)
}

// unusable says why not every node could be made a member, or returns nil.
func (v *view) unusable(op string) *Error {
	if err := v.Duplicate(); err != nil {
		return configError(op, "", "%v", err)
	}
	err := &Error{Op: op, Err: fmt.Errorf("%w: every node must answer", ErrNoQuorum)}
	for _, m := range v.Nodes {
		if reachable(m) && roster.Unfit(m.Report) == nil {
			continue
		}
		if m.State == roster.Refused {
			err.Err = ErrConfig
		}
		err.Nodes = append(err.Nodes, NodeError{m.Address, m.Cause})
	}
	if err.Nodes == nil {
		return nil
	}
	return err
}

// lacking is the obstacle of a call that needs more than a majority, so that
// one refused node is already a matter of configuration.
func (v *view) lacking(op string) *Error {
	err := v.obstacle(op, "")
	switch {
	case v.Conflict != nil:
	case v.Count(roster.Refused) > 0:
		err.Err = ErrConfig
	case v.Ready():
		err.Err = fmt.Errorf("%w: every node is needed", ErrNoQuorum)
	}
	return err
}
