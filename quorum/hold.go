package quorum

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/quorumlock/quorumlock/script"
	"github.com/quorumlock/quorumlock/watchdog"
)

var (
	errRevoked  = errors.New("too many nodes no longer have it")
	errExported = fmt.Errorf("%w to another process", ErrReleased)
)

// hold is one grant, in any mode, shared by the handles that re-entry made.
// Its validity decides whether it has ended.
type hold struct {
	client   *Client
	name     string
	claim    script.Claim
	mode     script.Mode
	token    int64
	terms    *terms
	ticket   script.Ticket // with which it waited, if that may still be queued
	granted  time.Time
	validity watchdog.Lease
	first    handle
	deletion *round // for the goroutine that ended the hold

	mu      sync.Mutex
	handles []*handle // those not released; their number is the depth
	grant   *round    // until the first renewal, it alone knows which nodes have the key
	renewal *round    // the latest, unless it succeeded
	err     error     // what Err returns once the hold has ended
}

// start begins the hold's validity, counted from before its first request.
func (h *hold) start(ctx context.Context, asked time.Time) error {
	h.first = handle{hold: h, values: ctx}
	h.handles, h.granted = []*handle{&h.first}, asked
	terms := watchdog.Terms{Start: asked, TTL: h.terms.ttl, MaxHold: h.terms.maxHold, Renew: !h.terms.fixed}
	return h.client.watchdog.Watch(&h.validity, h, terms)
}

// Ended tells the holder, and only then lets anyone else in.
func (h *hold) Ended(cause error) {
	c, err := h.client, h.endHandles(cause)
	// An expired lease leaves its keys to expire a little later, which is the
	// holder's time to stop.
	if !errors.Is(cause, watchdog.ErrExpired) && !errors.Is(cause, errExported) {
		h.deletion = h.deleteKeys()
	}
	event := Event{Kind: EventRelease, Name: h.name, Token: h.token}
	if c.observer != nil {
		event.Duration = c.now().Sub(h.granted)
	}
	if errors.Is(err, ErrLost) {
		event.Kind, event.Err = EventLost, err
		c.losses.add(context.WithoutCancel(h.first.values), event)
	} else if c.observer != nil {
		c.observer(context.WithoutCancel(h.first.values), event)
	}
}

// endHandles ends every context of a hold that ended for this cause, and
// returns the holder's error. Whoever learns of the end calls it, so that nobody
// acts on the end before the contexts show it.
func (h *hold) endHandles(cause error) error {
	h.mu.Lock()
	if h.err == nil {
		h.err = h.explain(cause)
	}
	err := h.err
	var cancels []context.CancelCauseFunc
	for _, handle := range h.handles {
		cancels = append(cancels, handle.cancels...)
	}
	h.mu.Unlock()
	for _, cancel := range cancels {
		cancel(err)
	}
	return err
}

func (h *hold) explain(cause error) error {
	if errors.Is(cause, ErrReleased) {
		return cause
	}
	lost := fmt.Errorf("%w: %w", ErrLost, cause)
	if h.renewal != nil {
		return h.renewal.failure("hold", h.name, lost)
	}
	return &Error{Op: "hold", Name: h.name, Err: lost}
}

// remaining returns the validity left, or the holder's error.
func (h *hold) remaining() (time.Duration, error) {
	left, cause := h.validity.Remaining()
	if cause != nil {
		return 0, h.endHandles(cause)
	}
	return left, nil
}

// failure returns the holder's error, or nil while the hold is valid.
func (h *hold) failure() error {
	_, err := h.remaining()
	return err
}
