package quorum

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/pace"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
)

// auditInterval is the time between passes while every node serves. It bounds
// how long a changed setting, such as eviction, goes unnoticed.
const auditInterval = 2 * time.Second

// monitor probes and recovers the nodes in passes, from a client's first lock on.
type monitor struct {
	client  *Client
	start   sync.Once
	poked   chan struct{}
	stopped chan struct{}
	turn    chan struct{} // held while it recovers nodes, or by a call that this would disturb
	// met is set once every node has had its chance to reveal a conflict.
	met atomic.Bool

	mu       sync.Mutex
	nextPass chan struct{} // closed at the end of a pass that has yet to begin
}

func (m *monitor) init(c *Client) {
	m.client, m.poked, m.stopped, m.nextPass = c, make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	m.turn = make(chan struct{}, 1)
}

// suspend waits out a recovery and holds off the next until resume. It reports
// false, and needs no resume, if ctx ends first.
func (m *monitor) suspend(ctx context.Context) bool {
	select {
	case m.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (m *monitor) resume() { <-m.turn }

// poke asks for a pass now.
func (m *monitor) poke() { pace.Signal(m.poked) }

// await returns the first view that is good enough, or else the view after a
// whole new pass. Call it within a call that Close waits for.
func (m *monitor) await(ctx context.Context, good func(*view) bool) *view {
	c := m.client
	m.mu.Lock()
	passed := m.nextPass
	m.mu.Unlock()
	m.poke()
	m.start.Do(func() { c.background(m.run) })
	for {
		v := c.view()
		if m.met.Load() && good(v) {
			return v
		}
		select {
		case <-v.outdated:
			continue
		case <-passed:
		case <-ctx.Done():
		case <-c.closing:
		}
		return c.view()
	}
}

// readyView returns a view in which a majority serves, if there can be one now.
func (c *Client) readyView(ctx context.Context) *view {
	if v := c.view(); v.Ready() && c.monitor.met.Load() {
		return v
	}
	return c.monitor.await(ctx, (*view).Ready)
}

// finish lets a pass under way end, so that a process that lives for one lock
// still completes a recovery.
func (m *monitor) finish(ctx context.Context) {
	m.start.Do(func() { close(m.stopped) })
	if m.client.view().Count(roster.Recovering) == 0 {
		return
	}
	select {
	case <-m.stopped:
	case <-ctx.Done():
	}
}

func (m *monitor) run(ctx context.Context) {
	defer close(m.stopped)
	c := m.client
	backoff := pace.Backoff{First: 20 * time.Millisecond, Limit: time.Second}
	timer := time.NewTimer(auditInterval)
	defer timer.Stop()
	for {
		select {
		case <-m.poked:
		case <-timer.C:
		case <-c.closing:
			m.recoverNodes(ctx)
			return
		}
		m.mu.Lock()
		passed := m.nextPass
		m.nextPass = make(chan struct{})
		m.mu.Unlock()

		c.probe(ctx, connectedNodes)
		m.recoverNodes(ctx)
		if c.view().Misconfigured() {
			// Reports from before and after another client's seed can look so.
			c.probe(ctx, connectedNodes)
			m.recoverNodes(ctx)
		}
		m.met.Store(true)
		close(passed)
		timer.Reset(untilNextPass(c.view(), &backoff))
	}
}

func (m *monitor) recoverNodes(ctx context.Context) {
	if m.suspend(ctx) {
		defer m.resume()
		m.client.recoverNodes(ctx, m.client.blindTTL())
	}
}

func untilNextPass(v *view, backoff *pace.Backoff) time.Duration {
	wait := pace.Jitter(auditInterval)
	if v.Count(roster.Serving, roster.Cooling) < len(v.Nodes) {
		wait = backoff.Next()
	} else {
		backoff.Reset()
	}
	now := time.Now()
	for _, m := range v.Nodes {
		if m.State == roster.Cooling {
			wait = min(wait, m.CoolingLeft(now)+time.Millisecond)
		}
	}
	return wait
}
