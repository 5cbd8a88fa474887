package quorum

import (
	"context"
	"time"
)

// EventKind says what an Event reports.
type EventKind string

// The kinds of Event, and what Duration is in each.
const (
	EventAcquire   EventKind = "acquire"    // a call ended, granted unless Err is set; the wait
	EventRelease   EventKind = "release"    // a lease was released or exported; the hold
	EventLost      EventKind = "lost"       // a lease was lost; the hold
	EventRenew     EventKind = "renew"      // a lease was renewed; the round trip
	EventNodeReply EventKind = "node_reply" // a node answered a batch; the round trip
	EventNodeState EventKind = "node_state" // a node's state changed; its cooldown
)

// Event is something that an observer may want to measure. Re-entry counts as
// a renewal. Events of a lease come with the context that acquired it, without
// its cancellation.
type Event struct {
	Kind       EventKind
	Duration   time.Duration
	Err        error
	Name       string    // of the lock
	Token      int64     // of the lease
	RoundTrips int       // of an acquire
	Node       string    // of a node event
	State      NodeState // of EventNodeState
}

func (c *Client) observe(ctx context.Context, event Event) {
	if c.observer != nil {
		c.observer(ctx, event)
	}
}
