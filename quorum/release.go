package quorum

import (
	"context"
	"errors"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
	"github.com/quorumlock/quorumlock/watchdog"
)

const opRelease = "release"

// releasing is the rules of a release. It grants nothing, so gens do not matter.
var releasing = &rules{
	ballot: func(_ *roster.Member, a link.Answer) (tally.Ballot, error) {
		switch {
		case a.Status == script.Failed:
			return tally.Void, a.Err
		case a.Status == script.OK, a.Status == script.Missing && a.Resent:
			return tally.Yes, nil
		case a.Gen == "":
			return tally.Void, errNotServing
		}
		return tally.No, nil
	},
	enough: func(t tally.Tally) bool { return t.Heard() || t.N-t.Void < tally.Majority(t.N) },
}

// release ends the hold here, then on the nodes. It takes no context: a
// cancelled one must not strand the lock, and the round has a limit of its own.
func (h *hold) release() error {
	c := h.client
	err := h.failure()
	if err == nil {
		err = h.endHandles(h.validity.End(ErrReleased))
	}
	if errors.Is(err, errExported) {
		return nil
	}
	if errors.Is(err, ErrLost) {
		if errors.Is(err, watchdog.ErrExpired) {
			h.deleteKeys()
		}
		return err
	}
	r := h.deletion
	count := r.await(context.Background(), min(h.terms.ttl, c.nodeTimeout))
	r.moot.Store(true)
	switch {
	case count.Blocked():
		return r.failure(opRelease, h.name, ErrLost)
	case !count.Heard():
		return r.failure(opRelease, h.name, ErrNoQuorum)
	}
	r.awaitWritten()
	return nil
}

// deleteKeys starts the release of an ended hold. It also brings the counters
// of nodes that voted low, or not at all, back in step.
func (h *hold) deleteKeys() *round {
	c := h.client
	all := firstNodes(len(c.links))
	reached, lagging := all, nodeSet(0)
	h.mu.Lock()
	grant := h.grant
	h.mu.Unlock()
	if grant != nil {
		reached = grant.withdraw()
		lagging = ^reached | grant.where(func(a *answer) bool { return a.ballot == tally.No || a.ballot == tally.Yes && a.Value < h.token })
		if h.ticket != "" {
			reached |= grant.view.admitted()
		}
	}

	r := c.newRound(c.view(), releasing)
	r.unhurried, r.unwritten = all&^reached, reached
	release := link.Request{Step: h.claim.Release(), KeepUntil: time.Now().Add(h.terms.ttl)}
	if h.ticket != "" {
		release.Step = h.claim.ReleaseAndLeave(h.ticket)
	}
	for node, l := range c.links {
		if lagging.has(node) {
			l.Raise(h.claim, h.token)
		}
		switch m := &r.view.Nodes[node]; {
		case reached.has(node):
			r.send(node, release)
		case m.Admitted():
			// Only in case its answer has to stand in for a node that fails now.
			r.send(node, link.Request{Step: release.Step, Unhurried: true})
		default:
			r.abstain(node, m.Cause)
		}
	}
	return r
}

// awaitWritten lets the release reach the slower nodes' sockets too, in case
// the process exits next.
func (r *round) awaitWritten() {
	r.mu.Lock()
	if r.unwritten == 0 {
		r.mu.Unlock()
		return
	}
	written := make(chan struct{})
	r.written = written
	waitFor := r.unwritten
	r.mu.Unlock()

	var grace time.Duration
	for node, l := range r.client.links {
		if waitFor.has(node) {
			grace = max(grace, stragglerGrace-l.Silence())
		}
	}
	timer := time.NewTimer(grace)
	defer timer.Stop()
	select {
	case <-written:
	case <-timer.C:
	}
}
