package quorum

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
)

const opResize = "resize"

var errResizeCutShort = &Error{Op: opResize, Err: fmt.Errorf("%w: some nodes did not answer, or changed meanwhile; try again", ErrNoQuorum)}

// Resize moves the deployment from this client's nodes to another list, which
// may share nodes with it. Every new node must be reachable, and a majority of
// the old ones. Leases are lost, clients of the old list get
// ErrConfig, and the new nodes serve once those leases would have ended, with
// tokens above all earlier ones. If it fails half way, call it again.
func (c *Client) Resize(ctx context.Context, addresses []string) error {
	ctx, done, err := c.begin(ctx, opResize)
	if err != nil {
		return err
	}
	defer done()

	endpoints, err := c.parse(addresses)
	if err != nil {
		return configError(opResize, "", "%v", err)
	}
	next := c.sibling(endpoints)
	defer next.Close()
	target := next.probe(ctx, everyNode)
	if obstacle := target.unusable(opResize); obstacle != nil {
		return c.gaveUp(ctx, opResize, "", obstacle)
	}
	var ids []string
	for _, m := range target.Nodes {
		ids = append(ids, m.ListedID())
	}
	members := roster.EncodeMembers(ids)
	begun := slices.ContainsFunc(target.Nodes, func(m roster.Member) bool {
		return roster.SeedOf(m).Resized && m.Report.Members == members
	})
	old := c.probe(ctx, everyNode)
	// Unless an old node shows it too, the target came from some other resize.
	begun = begun && slices.ContainsFunc(old.Nodes, func(m roster.Member) bool {
		return reachable(m) && (m.Report.Retired == members || m.Report.Members == members)
	})
	if !begun {
		if obstacle := c.handOver(ctx, old, next, members); obstacle != nil {
			return c.gaveUp(ctx, opResize, "", obstacle)
		}
	}
	next.recoverNodes(ctx, c.blindTTL())
	if after := next.view(); after.Conflict != nil || after.Count(roster.Serving, roster.Cooling) < len(ids) {
		return c.gaveUp(ctx, opResize, "", after.lacking(opResize))
	}
	dismissals := c.probe(ctx, connectedNodes).Dismissals(members)
	reports := c.sweep(ctx, dismissals, everyNode)
	for node := range dismissals {
		if reports[node] == nil {
			return c.gaveUp(ctx, opResize, "", errResizeCutShort)
		}
	}
	return nil
}

// handOver retires this client's nodes and seeds the first of the next set.
func (c *Client) handOver(ctx context.Context, old *view, next *Client, members string) *Error {
	target := next.view()
	if obstacle := checkResize(old, target, members); obstacle != nil {
		return obstacle
	}
	unclaimed := func(m roster.Member) bool { return m.Report.Retired == "" }
	seed, ok := roster.Inheritance(old.View, c.sweep(ctx, old.Retirements(members, unclaimed), everyNode), members)
	if !ok {
		return errResizeCutShort
	}
	// Retiring the new nodes too keeps early clients from seeding them afresh.
	retired := target.Only(next.sweep(ctx, target.Retirements(members, roster.Any), everyNode))
	for _, m := range retired.Nodes {
		if !m.RetiredFor(members) {
			return cmp.Or(next.view().unusable(opResize), errResizeCutShort)
		}
		seed.IDs[m.Report.Gen] = m.ListedID()
	}
	next.sweep(ctx, seed.Begin(retired, members), everyNode)
	return nil
}

// checkResize says why the old nodes cannot hand over to the target, or returns nil.
func checkResize(old, target *view, members string) *Error {
	if old.Members == members {
		return configError(opResize, "", "the deployment has these members already")
	}
	quorum, live, sources := tally.Majority(len(old.Nodes)), old.Count(roster.Serving, roster.Cooling), 0
	for _, m := range old.Nodes {
		if m.Admitted() || m.Bequeaths(members) {
			sources++
		}
	}
	if old.Conflict != nil || sources < quorum {
		return old.obstacle(opResize, "")
	}
	for _, m := range target.Nodes {
		ours := slices.ContainsFunc(old.Nodes, func(o roster.Member) bool { return reachable(o) && roster.SameLife(o.Report.Gen, m.Report.Gen) })
		if m.Admitted() && !ours {
			return configError(opResize, "", "%s already belongs to the member set %s; use a blank server", m.Address, m.Report.Members)
		}
		// An unfinished resize may have started the new set all the same.
		if live < quorum && !slices.Contains([]string{"", members, old.Members}, m.Report.Retired) {
			return configError(opResize, "", "%s was retired in favour of the nodes %s; resize from those, or flush it if that was before this resize began",
				m.Address, m.Report.Retired)
		}
	}
	return nil
}
