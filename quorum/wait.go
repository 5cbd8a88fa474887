package quorum

import (
	"context"
	"errors"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/line"
	"github.com/quorumlock/quorumlock/quorum/internal/pace"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

const (
	// slowPoll keeps a ticket alive and makes up for a lost wake-up.
	slowPoll = script.TicketLife / 3
	// unheardPoll is for when no wake-up can be expected.
	unheardPoll = 100 * time.Millisecond
	wakeGrace   = time.Millisecond
)

// wait tries for the lock until it is granted, ctx ends or trying cannot help.
// The first try takes no ticket, so an uncontended lock touches no queue, unless
// the client's last call for this lock had to wait.
func (q *request) wait(ctx context.Context, arrival time.Time) (h *hold, obstacle *Error) {
	c := q.client
	var place line.Place
	mayAsk := c.lines.Join(&place, q.key, q.mode == script.Shared, arrival.UnixMicro())
	defer func() {
		q.leaveQueue()
		place.Leave(h != nil)
		c.wakeups.noteContention(q.key, q.refused)
	}()
	var guess *Error // an obstacle that only an earlier call met
	switch {
	case !mayAsk:
		obstacle = q.held()
	case c.wakeups.isContended(q.key):
		guess = q.held()
		obstacle = guess
	default:
		if h, obstacle = q.try(ctx); h != nil || q.hopeless(ctx, obstacle) {
			return h, obstacle
		}
	}

	// The ticket is the same for the whole call, whatever slot it ends up with.
	ticket := script.NewTicket(place.Arrival, c.id, q.mode)
	// Nodes that seem fine and do not answer in time are overloaded.
	outage := pace.Backoff{First: min(c.roundLimit(q.terms.ttl), unheardPoll), Limit: slowPoll}
	for {
		first, ok := q.awaitTurn(ctx, &place)
		if !ok {
			return nil, q.behindOthers(obstacle)
		}
		if first && errors.Is(obstacle, ErrHeld) {
			c.wakeups.start.Do(c.wakeups.subscribe)
			q.ticket = ticket
		}

		wakes := place.Wakes()
		var err *Error
		if h, err = q.try(ctx); h != nil {
			return h, nil
		}
		// An attempt that was cut short says less than the one before.
		if err != errCutShort || obstacle == guess {
			obstacle = err
		}
		switch {
		case q.hopeless(ctx, err):
			return nil, obstacle
		case first && errors.Is(err, ErrNoQuorum):
			// A waiter that cannot win must not hold up those that can.
			q.leaveQueue()
			q.awaitQuorum(ctx, outage.Next())
		case q.ticket != "":
			outage.Reset()
			q.awaitRelease(ctx, &place, wakes)
		}
	}
}

func (q *request) held() *Error { return &Error{Op: opAcquire, Name: q.name, Err: ErrHeld} }

// awaitTurn returns when the caller is first in this client's line, or is a
// reader whom the first has woken. It is not ok if the call must end.
func (q *request) awaitTurn(ctx context.Context, place *line.Place) (first, ok bool) {
	wake, first := place.Wait()
	if !first {
		if !q.client.sleep(ctx, wake, 0) {
			return false, false
		}
		_, first = place.Wait()
	}
	select {
	case <-wake: // The next attempt answers it.
	default:
	}
	return first, true
}

// awaitRelease sleeps until a wake-up or the next poll. It gives a release that
// has woken the caller from one node a moment to reach a majority: an attempt
// that overtook it would fail, and put the nodes' counters out of step.
func (q *request) awaitRelease(ctx context.Context, place *line.Place, before int) {
	wake, _ := place.Wait()
	q.client.sleep(ctx, wake, q.pollAfter())
	for heard := before; place.Wakes() > heard; {
		if heard = place.Wakes(); heard-before < tally.Majority(len(q.client.links)) {
			q.client.sleep(ctx, wake, wakeGrace)
		}
	}
}

func (q *request) hopeless(ctx context.Context, err *Error) bool {
	return ctx.Err() != nil || q.client.isClosing() || errors.Is(err, ErrConfig)
}

// behindOthers is the obstacle of a caller that waited within this client.
func (q *request) behindOthers(last *Error) *Error {
	if v := q.client.view(); !v.Ready() {
		return v.obstacle(opAcquire, q.name)
	}
	return last
}

func (q *request) pollAfter() time.Duration {
	c, poll := q.client, slowPoll
	if int(c.wakeups.subscribed.Load()) < tally.Blocking(len(c.links)) {
		poll = unheardPoll
	}
	if poll = pace.Jitter(poll); q.retryIn > 0 {
		return min(poll, q.retryIn)
	}
	return poll
}

// sleep waits for a signal, or for limit if that is not 0. It reports whether
// the call may go on.
func (c *Client) sleep(ctx context.Context, signal <-chan struct{}, limit time.Duration) bool {
	var timeout <-chan time.Time
	if limit > 0 {
		timer := time.NewTimer(limit)
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-signal:
	case <-timeout:
	case <-ctx.Done():
		return false
	case <-c.closing:
		return false
	}
	return true
}

// awaitQuorum sleeps until the monitor has found a majority, or for pause if
// the nodes seem fine and the attempt failed all the same.
func (q *request) awaitQuorum(ctx context.Context, pause time.Duration) {
	v := q.client.view()
	if v.Ready() {
		q.client.sleep(ctx, nil, pause)
	}
	for !v.Ready() && !v.Misconfigured() && q.client.sleep(ctx, v.outdated, 0) {
		v = q.client.view()
	}
}

func (q *request) leaveQueue() {
	if c := q.client; q.ticket != "" {
		c.cleanUp(c.view().admitted(), script.Leave(q.key, q.ticket), script.TicketLife)
		q.ticket = ""
	}
}
