package quorum_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/quorum"
)

func (p *peer) onlyEvent(kind quorum.EventKind) quorum.Event {
	p.d.t.Helper()
	events := p.observed(kind)
	if len(events) != 1 {
		p.d.t.Fatalf("got %+v, want one event", events)
	}
	return events[0]
}

func TestObserverSeesALeaseFromGrantToRelease(t *testing.T) {
	onFakeClock(t, func(t *testing.T, d *deployment) {
		const roundTrip = 20 * time.Millisecond
		p := d.peer(short)
		p.Faults.Delay(roundTrip)
		lease := p.lock(job)
		time.Sleep(shortTTL / 2)
		must(t, lease.Release(d.ctx))
		must(t, lease.Release(d.ctx))

		// A renewal waits a moment for company.
		renewal := min(max(p.onlyEvent(quorum.EventRenew).Duration, roundTrip), roundTrip+promptly)
		for _, want := range []quorum.Event{
			{Kind: quorum.EventAcquire, Duration: roundTrip, RoundTrips: 1},
			{Kind: quorum.EventRenew, Duration: renewal},
			{Kind: quorum.EventRelease, Duration: roundTrip + shortTTL/2},
		} {
			want.Name, want.Token = job, int64(lease.Token())
			equal(t, "event", p.onlyEvent(want.Kind), want)
		}
		replies := map[string]time.Duration{}
		for _, event := range p.observed(quorum.EventNodeReply) {
			replies[event.Node] = event.Duration
		}
		for _, address := range d.Addrs() {
			equal(t, "round trip to "+address, replies[address], roundTrip)
		}
		equal(t, "losses", len(p.observed(quorum.EventLost)), 0)
	})
}

func TestObserverSeesARefusalAndALoss(t *testing.T) {
	onFakeClock(t, func(t *testing.T, d *deployment) {
		p, rival := d.peer(short), d.peer()
		lease := p.lock(job)
		rival.findsHeld(job)
		wantKinds(t, rival.onlyEvent(quorum.EventAcquire).Err, quorum.ErrHeld)

		p.crash()
		time.Sleep(shortTTL)
		wantKinds(t, lease.Release(d.ctx), quorum.ErrLost)
		wantKinds(t, p.onlyEvent(quorum.EventLost).Err, quorum.ErrLost)
		equal(t, "releases", len(p.observed(quorum.EventRelease)), 0)
		equal(t, "logged losses", strings.Count(p.log.String(), "a lease was lost"), 1)
	})
}

func TestEventsOfALeaseHaveItsContextsValues(t *testing.T) {
	onFakeClock(t, func(t *testing.T, d *deployment) {
		type key struct{}
		traces := make(chan any, 3)
		p := d.peer(quorum.WithObserver(func(ctx context.Context, event quorum.Event) {
			if event.Name == job && ctx.Err() == nil {
				traces <- ctx.Value(key{})
			}
		}))
		ctx, cancel := context.WithCancel(context.WithValue(d.ctx, key{}, "trace"))
		lease := need(p.Acquire(ctx, job))(t)
		cancel()
		must(t, lease.Extend(d.ctx))
		must(t, lease.Release(d.ctx))
		for range cap(traces) {
			equal(t, "value", <-traces, "trace")
		}
	})
}

func TestNodeThatStaysDownIsLoggedOnce(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"dead", "frozen"} {
		t.Run(fault, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, d *deployment) {
				p := d.peer()
				if fault == "dead" {
					d.kill(0)
				} else {
					must(t, d.Node(0).Freeze())
				}
				for range 5 {
					p.cycle(job)
					time.Sleep(2 * time.Second)
				}
				equal(t, "log lines", strings.Count(p.log.String(), "\n"), 1)
				events := p.observed(quorum.EventNodeState)
				last := events[len(events)-1]
				equal(t, "node", last.Node, d.Node(0).Addr())
				equal(t, "state", last.State, quorum.NodeUnreachable)
				equal(t, "state events after the five of the start", len(events)-5, 1)
			})
		})
	}
}
