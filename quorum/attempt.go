package quorum

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

const opAcquire = "acquire"

// errCutShort is the obstacle of a call that ended before the nodes could say
// whether there is one.
var errCutShort = &Error{Op: opAcquire, Err: errors.New("waiting for the nodes' replies")}

// errUnconfirmed is a won vote that lost one of its voters before the confirmation.
var errUnconfirmed = fmt.Errorf("%w and confirm the token", ErrNoQuorum)

// request is one call's wish for a lock, over as many attempts as it takes.
type request struct {
	client    *Client
	name, key string
	mode      script.Mode
	terms     *terms
	waits     waiting

	ticket     script.Ticket // set while it may be queued on the nodes
	roundTrips int
	refused    bool
	retryIn    time.Duration // when the last obstacle expires by itself; 0 if unknown
}

// try makes an attempt, and another only where the first says nothing about
// the lock: it picked a taken slot, or the nodes changed under it.
func (q *request) try(ctx context.Context) (*hold, *Error) {
	c := q.client
	_, slots := q.mode.Slot()
	for stale, moves := 0, 0; ; {
		v := c.readyView(ctx)
		if !v.Ready() {
			return nil, v.obstacle(opAcquire, q.name)
		}
		if ctx.Err() != nil || c.isClosing() {
			return nil, errCutShort
		}
		mode := q.mode
		h, err := q.attempt(ctx, v)
		switch {
		case h != nil:
			return h, nil
		case ctx.Err() != nil || errors.Is(err, ErrConfig):
			return nil, c.unlessCutShort(ctx, err)
		case q.mode != mode && moves <= slots:
			moves++
		case stale < len(v.Nodes) && c.changedUnder(ctx, v, err):
			stale++
		case errors.Is(err, ErrNoQuorum) && !c.view().Ready():
			// By now the nodes' reports say more than their refusals did.
			return nil, c.view().obstacle(opAcquire, q.name)
		default:
			return nil, err
		}
	}
}

// unlessCutShort returns a round's failure, unless that would blame nodes which
// seem fine for the replies that ctx did not wait for.
func (c *Client) unlessCutShort(ctx context.Context, failure *Error) *Error {
	if ctx.Err() != nil && errors.Is(failure, ErrNoQuorum) && c.view().Ready() {
		return errCutShort
	}
	return failure
}

// changedUnder reports whether an attempt that failed under the old view lost a
// voter half way, or could not count a node that has a vote now. If it found no
// majority, the nodes are asked first.
func (c *Client) changedUnder(ctx context.Context, old *view, failure *Error) bool {
	gains := func(v *view) bool { return v.gainsOn(old) }
	if errors.Is(failure, errUnconfirmed) || gains(c.view()) {
		return true
	}
	return errors.Is(failure, ErrNoQuorum) && gains(c.monitor.await(ctx, gains))
}

// attempt asks for the lock once, under a new owner, and undoes a failure.
func (q *request) attempt(ctx context.Context, v *view) (*hold, *Error) {
	c, ttl := q.client, q.terms.ttl
	claim := c.newClaim(q.key, q.mode, q.terms.label)
	start := c.now()

	votes := c.newRound(v, voting)
	if step := claim.Acquire(ttl, q.ticket); q.ticket == "" {
		votes.ask(step)
	} else {
		votes.askAll(step)
	}
	last := votes
	outcome := q.awaitVotes(ctx, votes).Outcome()
	q.roundTrips++

	var buffer [MaxNodes]int64
	token, final := tally.Token(votes.values(buffer[:0]), len(v.Nodes))
	if outcome == tally.Won && !final {
		last = c.newRound(v, voting).askAll(claim.Confirm(token))
		outcome = last.await(ctx, c.roundLimit(ttl)).Outcome()
		q.roundTrips++
	}

	var err *Error
	switch {
	case outcome == tally.Won:
		h := &hold{client: c, name: q.name, claim: claim, mode: q.mode, token: token, terms: q.terms, grant: votes}
		if q.mode == script.Exclusive {
			h.ticket = q.ticket
		}
		late := h.start(ctx, start)
		if late == nil {
			if h.ticket != "" {
				q.ticket = ""
			}
			return h, nil
		}
		err = &Error{Op: opAcquire, Name: q.name, Err: fmt.Errorf("%w: the grant came too late, and %w", ErrNoQuorum, late)}
	case outcome == tally.Refused && last != votes && !recanted(votes, last, token):
		err = last.failure(opAcquire, q.name, errUnconfirmed)
	case outcome == tally.Refused:
		err = last.failure(opAcquire, q.name, q.learnFrom(last))
	default:
		err = last.failure(opAcquire, q.name, ErrNoQuorum)
		if last.where((*answer).denied).size() >= tally.Blocking(len(v.Nodes)) {
			err.Err = ErrConfig
		}
	}
	q.undo(claim, votes, outcome == tally.Refused && ctx.Err() == nil)
	return nil, err
}

// recanted reports whether a node whose vote could back the token refused to
// confirm it. It has dropped the owner, so someone else may have had the lock.
func recanted(votes, confirmation *round, token int64) bool {
	backers := votes.where(func(a *answer) bool { return a.ballot == tally.Yes && a.Value <= token })
	return backers&confirmation.where((*answer).refused) != 0
}

// awaitVotes waits for an attempt's votes. A waiter gives up on a split vote that
// only silent nodes could decide, since its own votes block everyone meanwhile.
func (q *request) awaitVotes(ctx context.Context, votes *round) tally.Tally {
	left := q.client.roundLimit(q.terms.ttl)
	for ; q.waits && left > stragglerGrace; left -= stragglerGrace {
		count, decided := votes.awaitDecision(ctx, stragglerGrace)
		if decided || ctx.Err() != nil {
			return count
		}
		if count.Heard() && votes.where((*answer).pending)&^q.client.overdue() == 0 {
			return votes.await(ctx, 0)
		}
	}
	return votes.await(ctx, left)
}

// overdue returns the nodes that have owed a reply for far longer than they take.
func (c *Client) overdue() (nodes nodeSet) {
	for node, l := range c.links {
		if usual, _ := l.RoundTrip(); l.Silence() >= stragglerGrace+4*usual {
			nodes |= oneNode(node)
		}
	}
	return nodes
}

// learnFrom notes what a refusal says about the next attempt, and returns its kind.
func (q *request) learnFrom(r *round) error {
	kind, misuses, refusals := ErrHeld, 0, 0
	var free []int64
	q.retryIn, q.refused = 0, true
	for _, a := range r.snapshot() {
		if a.ballot != tally.No {
			continue
		}
		refusals++
		expires := time.Duration(a.Value+1) * time.Millisecond
		switch a.Status {
		case script.UserData, script.WrongSize:
			misuses++
			continue
		case script.SlotTaken:
			free = append(free, a.Value)
			continue
		case script.Foreign:
			// Other libraries wake nobody.
			expires = min(expires, unheardPoll)
		}
		if q.retryIn == 0 || expires < q.retryIn {
			q.retryIn = expires
		}
	}
	if len(free) > 0 && refusals-len(free) < tally.Blocking(len(r.answers)) {
		_, size := q.mode.Slot()
		q.mode = script.SlotMode(int(free[rand.N(len(free))]), size)
	}
	// Misuse seen by one node among busy ones shows itself once they are free.
	if 2*misuses >= refusals {
		kind = ErrConfig
	}
	return kind
}

// undo removes a failed attempt from the nodes that may have stored it. A
// waiter takes its place in their queues in the same step, so that the earliest
// of several who split the vote is next everywhere.
func (q *request) undo(claim script.Claim, votes *round, stillWaiting bool) {
	step, nodes := claim.Release(), votes.withdraw()
	if stillWaiting && q.ticket != "" {
		step, nodes = claim.Yield(q.ticket), nodes|votes.view.admitted()
	}
	q.client.cleanUp(nodes&^votes.where((*answer).refused), step, q.terms.ttl)
}

// cleanUp sends a step that nobody waits for, and that is useful for ttl.
func (c *Client) cleanUp(nodes nodeSet, step script.Step, ttl time.Duration) {
	request := link.Request{Step: step, KeepUntil: time.Now().Add(ttl)}
	for node, l := range c.links {
		if nodes.has(node) {
			_ = l.Send(request) // On failure the key expires instead.
		}
	}
}
