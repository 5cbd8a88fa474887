package quorum

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/pace"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
)

// Renew is the watchdog's call. A lease with time to spare lets its renewal
// wait for others, to share a batch.
func (h *hold) Renew() { h.renew(h.terms.ttl >= 2*time.Second) }

// renew starts one renewal, with its own start, gens and count. It returns nil
// if the hold has ended.
func (h *hold) renew(unhurried bool) *round {
	c := h.client
	start := c.now()
	if h.failure() != nil {
		return nil
	}
	r := c.newRound(c.view(), voting)
	var planted atomic.Uint32
	r.react = func(_ int, ballot tally.Ballot, count tally.Tally) {
		switch {
		case count.Blocked():
			_ = h.validity.End(errRevoked)
			return
		case ballot == tally.Yes && count.Yes == tally.Majority(count.N):
			h.renewed(r, start)
		case ballot == tally.Void && count.Outcome() == tally.NoQuorum:
			c.monitor.poke()
		}
		if count.Heard() && count.Yes > 0 && count.Yes+count.Pending() < count.N {
			missing := r.where((*answer).missing)
			h.plant(missing &^ nodeSet(planted.Or(uint32(missing))))
		}
	}

	h.mu.Lock()
	if h.grant != nil {
		// From here on a release does not withdraw the acquire, so must follow it.
		h.grant.hurry()
	}
	h.grant, h.renewal = nil, r
	step := h.claim.Renew(h.token, h.terms.ttl, len(h.handles))
	h.mu.Unlock()
	if unhurried {
		return r.fanOut(step, firstNodes(len(c.links)))
	}
	return r.askAll(step)
}

func (h *hold) renewed(r *round, start time.Time) {
	if h.validity.Extend(start) != nil {
		return
	}
	h.mu.Lock()
	if h.renewal == r {
		h.renewal = nil
	}
	h.mu.Unlock()
	if c := h.client; c.observer != nil {
		event := Event{Kind: EventRenew, Name: h.name, Token: h.token, Duration: c.now().Sub(start)}
		c.observer(context.WithoutCancel(h.first.values), event)
	}
}

// plant puts a valid lease back on nodes that lack it, to count from the next
// renewal on. So a lease outlives a rolling restart.
func (h *hold) plant(nodes nodeSet) {
	if nodes == 0 {
		return
	}
	if h.failure() != nil {
		return
	}
	// Under the mutex, so that a release is queued after this or prevents it.
	h.mu.Lock()
	defer h.mu.Unlock()
	for node, l := range h.client.links {
		if nodes.has(node) && h.err == nil {
			_ = l.Send(link.Request{Step: h.claim.Plant(h.token, h.terms.ttl, len(h.handles))})
		}
	}
}

// extend renews now and waits for the result. If persistent, it tries until it
// succeeds or the hold or ctx ends; otherwise only while the nodes' gens change
// or a plant may have made up the majority.
func (h *hold) extend(ctx context.Context, op string, persistent waiting) (*round, error) {
	c := h.client
	backoff := pace.Backoff{First: time.Millisecond, Limit: min(h.terms.ttl/10, slowPoll)}
	for stale := 0; ; stale++ {
		r := h.renew(false)
		if r == nil {
			return nil, h.failure()
		}
		outcome := r.await(ctx, c.roundLimit(h.terms.ttl)).Outcome()
		if outcome == tally.Won {
			// The tally is final a moment before the validity has moved.
			<-r.decided
			return r, h.failure()
		}
		obstacle := c.unlessCutShort(ctx, r.failure(op, h.name, ErrNoQuorum))
		again := bool(persistent) || stale < len(c.links) && (outcome == tally.Refused || c.view().gainsOn(r.view))
		if !again || h.failure() != nil || !c.sleep(ctx, nil, backoff.Next()) {
			// The loss comes first, since it may be what ended ctx.
			return nil, cmp.Or(h.failure(), c.gaveUp(ctx, op, h.name, obstacle))
		}
	}
}

// recordDepth tells the nodes of a lower depth, for those who inspect the lock.
// The client's count is the authority, so a failure changes nothing.
func (h *hold) recordDepth(ctx context.Context) error {
	c := h.client
	h.mu.Lock()
	step := h.claim.Renew(h.token, 0, len(h.handles))
	h.mu.Unlock()
	c.newRound(c.view(), voting).ask(step).await(ctx, c.roundLimit(h.terms.ttl))
	if err := h.failure(); errors.Is(err, ErrLost) {
		return err
	}
	return nil
}
