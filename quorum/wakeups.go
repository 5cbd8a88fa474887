package quorum

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
)

// wakeups is a client's subscription, on every node, to the news that it is next.
type wakeups struct {
	client     *Client
	start      sync.Once
	subscribed atomic.Int32
	warn       sync.Once
	contended  atomic.Pointer[string] // the key of the last call that was refused
}

func (w *wakeups) isContended(key string) bool {
	contended := w.contended.Load()
	return contended != nil && *contended == key
}

func (w *wakeups) noteContention(key string, refused bool) {
	if known := w.isContended(key); refused && !known {
		contended := key
		w.contended.Store(&contended)
	} else if known && !refused {
		w.contended.Store(nil)
	}
}

func (w *wakeups) subscribe() {
	c := w.client
	for _, l := range c.links {
		c.background(func(ctx context.Context) { l.Subscribe(ctx, c.space.WakeChannel(c.id), w) })
	}
}

func (w *wakeups) Message(key string) { w.client.lines.Wake(key) }

// Subscribed wakes the waiters once every release is sure to be heard, since
// they may have missed one before.
func (w *wakeups) Subscribed() {
	if int(w.subscribed.Add(1)) == tally.Blocking(len(w.client.links)) {
		w.client.lines.WakeAll()
	}
}

func (w *wakeups) Unsubscribed(node int, wasSubscribed bool, err error) {
	c := w.client
	if wasSubscribed {
		w.subscribed.Add(-1)
	}
	if _, denied := errors.AsType[endpoint.Refusal](err); denied && c.view().Nodes[node].Admitted() {
		w.warn.Do(func() {
			c.logger.Warn("quorumlock: waiters get no wake-ups from a node and may have to poll",
				"node", c.view().Nodes[node].Address, "cause", err)
		})
	}
}
