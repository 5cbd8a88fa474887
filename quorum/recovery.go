package quorum

import (
	"context"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/pace"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/script"
)

// neverSeed is the blindTTL of a recovery that must not start a deployment afresh.
const neverSeed time.Duration = -1

// recoverNodes takes the nodes as far towards being admitted as it can. Every
// step is conditional on the node's side, so any number of clients may run it
// at once and stop anywhere. A seed waits out a lease of blindTTL.
func (c *Client) recoverNodes(ctx context.Context, blindTTL time.Duration) {
	// Mark, begin a seed, finish it, restore: with room for lost races.
	const mostSteps = 8
	for range mostSteps {
		steps := c.planRecovery(ctx, c.view(), blindTTL)
		if len(steps) == 0 {
			return
		}
		c.sweep(ctx, steps, connectedNodes)
	}
}

// blindTTL is the longest lease that this client expects a majority to have forgotten.
func (c *Client) blindTTL() time.Duration { return time.Duration(c.longestTTL.Load()) }

func (c *Client) planRecovery(ctx context.Context, v *view, blindTTL time.Duration) roster.Steps {
	if v.Conflict != nil || ctx.Err() != nil {
		return nil
	}
	if steps := v.FinishSeed(); len(steps) > 0 {
		return steps
	}
	if v.Count(roster.Recovering) == 0 || !v.CanRestore() && (!v.CanSeed() || blindTTL == neverSeed) {
		return nil
	}
	if steps := v.Marks(); len(steps) > 0 {
		return steps
	}
	if v.CanRestore() {
		return v.Restore(c.survey(ctx, v, roster.Member.Admitted, script.Fence))
	}
	read := c.survey(ctx, v, reachable, script.Read)
	if seed, ok := v.NewSeed(read, blindTTL, time.Now()); ok {
		return seed.Begin(read, v.Members)
	}
	// Someone else may have seeded between the sweeps.
	return c.view().FinishSeed()
}

// Bootstrap makes a new deployment serve at once, without the wait that blank
// nodes otherwise need. By calling it you assert that no lease exists, so it
// belongs in provisioning and tests, not in the start-up of a service. It does
// nothing to a deployment that serves.
func (c *Client) Bootstrap(ctx context.Context) error {
	const op = "bootstrap"
	ctx, done, err := c.begin(ctx, op)
	if err != nil {
		return err
	}
	defer done()

	// Further tries are for races with other clients, not for an outage.
	const tries = 5
	v := c.probe(ctx, everyNode)
	for try := 0; !v.Ready(); try++ {
		if ctx.Err() != nil {
			return interrupted(ctx, op, "", v.obstacle(op, ""))
		}
		if v.Misconfigured() || try == tries {
			return v.obstacle(op, "")
		}
		c.recoverNodes(ctx, 0)
		steps := roster.Steps{}
		for node, m := range c.view().Nodes {
			if blind(m) {
				steps[node] = script.Unblind(m.Report.Gen)
			}
		}
		c.sweep(ctx, steps, connectedNodes)
		if v = c.view(); !v.Ready() {
			pace.Sleep(ctx, pace.Jitter(10*time.Millisecond))
			v = c.probe(ctx, connectedNodes)
		}
	}
	return nil
}

// begin enters a call that is not on the path of a lock, with a context that
// Close also ends.
func (c *Client) begin(ctx context.Context, op string) (_ context.Context, done func(), _ error) {
	if err := c.enter(op, ""); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		defer c.calls.Done()
		select {
		case <-c.closing:
			cancel(ErrClosed)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }, nil
}
