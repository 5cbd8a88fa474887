package quorum

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

const opResize = "resize"

var (
	errResizeCutShort = &Error{Op: opResize, Err: fmt.Errorf("%w: some nodes did not answer, or changed meanwhile; try again", ErrNoQuorum)}
	errResizeSpent    = configError(opResize, "", "the old nodes were retired in favour of this list before, and its nodes have "+
		"restarted or moved on since; reset it only if neither it nor a later list is in use")
)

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
	target := next.probeMarked(ctx)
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
	old := c.probeMarked(ctx)
	// Unless an old node shows it too, the target came from some other resize.
	begun = begun && slices.ContainsFunc(old.Nodes, func(m roster.Member) bool {
		return reachable(m) && (m.Report.Retired == members || m.Report.Members == members)
	})
	if !begun {
		if obstacle := c.handOver(ctx, next, old, target, members); obstacle != nil {
			return c.gaveUp(ctx, opResize, "", obstacle)
		}
	}
	// Blank nodes may be what a later resize left behind.
	next.recoverNodes(ctx, neverSeed)
	switch after := next.view(); {
	case after.CanSeed():
		return errResizeSpent
	case after.Conflict != nil || after.Count(roster.Serving, roster.Cooling) < len(ids):
		return c.gaveUp(ctx, opResize, "", after.lacking(opResize))
	}
	return nil
}

// probeMarked probes the nodes once the lost ones have a gen. Without one, a late
// step could not tell this loss from the next.
func (c *Client) probeMarked(ctx context.Context) *view {
	v := c.probe(ctx, everyNode)
	marks := v.Each(func(m roster.Member) bool { return reachable(m) && m.Report.Lost }, script.Mark)
	if len(marks) == 0 {
		return v
	}
	c.sweep(ctx, marks, everyNode)
	return c.probe(ctx, everyNode)
}

// handOver retires this client's nodes and seeds the first of the next set.
func (c *Client) handOver(ctx context.Context, next *Client, old, target *view, members string) *Error {
	if obstacle := checkResize(old, target, members); obstacle != nil {
		return obstacle
	}
	unclaimed := func(m roster.Member) bool { return m.Report.Retired == "" }
	answers := c.sweep(ctx, old.Retirements(members, unclaimed), everyNode)
	seed, ok := roster.Inheritance(old.View, answers, members)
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
	// The pledge comes first, so that no new set serves without the old one showing it.
	donors := old.Only(answers)
	pledged := donors.Only(c.sweep(ctx, donors.Pledges(members, seed), everyNode))
	if !donors.Pledged(members, pledged) || pledged.Spent(members, retired) {
		return errResizeCutShort
	}
	next.sweep(ctx, seed.Begin(retired, members), everyNode)
	return nil
}

// checkResize says why the old nodes cannot hand over to the target, or returns nil.
func checkResize(old, target *view, members string) *Error {
	if old.Members == members {
		return configError(opResize, "", "the deployment has these members already")
	}
	sources := 0
	for _, m := range old.Nodes {
		if (m.Admitted() || m.Bequeaths(members)) && m.Report.Members == old.Members {
			sources++
		}
	}
	if old.Conflict != nil || sources < tally.Majority(len(old.Nodes)) {
		return old.obstacle(opResize, "")
	}
	if old.Spent(members, target.View) {
		return errResizeSpent
	}
	for _, m := range target.Nodes {
		same := func(o roster.Member) bool { return reachable(o) && roster.SameLife(o.Report.Gen, m.Report.Gen) }
		if m.Admitted() && !slices.ContainsFunc(old.Nodes, same) {
			return configError(opResize, "", "%s already belongs to the member set %s; use a blank server", m.Address, m.Report.Members)
		}
		// Old clients follow a set of their own size, and would restore their server under that id too.
		for _, o := range old.Nodes {
			if len(old.Nodes) == len(target.Nodes) && cmp.Or(o.ID, o.ListedID()) == m.ListedID() && o.Address != m.Address && !same(o) {
				return configError(opResize, "", "%s has the id of %s; give it another id", m.Address, o.Address)
			}
		}
	}
	return nil
}
