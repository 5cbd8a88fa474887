package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/quorumlock/quorumlock/chaos/history"
	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

// use is a member of the lock family.
type use string

const (
	locking    use = "lock"
	reentering use = "re-enter"
	reading    use = "read"
	lockingTwo use = "lock two names"
	pooling    use = "take a slot"
	leading    use = "campaign"
	exporting  use = "export"
	inspecting use = "inspect"
)

var uses = []use{locking, reentering, reading, lockingTwo, pooling, leading, exporting, inspecting}

// call is one use of a lock, from request to release.
type call struct {
	use      use
	think    time.Duration // before it
	patience time.Duration // 0 tries once
	ttl      time.Duration
	fixed    bool // no renewal
	hold     time.Duration
}

func (c call) String() string {
	return fmt.Sprintf("after %v %s (patience %v, TTL %v, fixed %t, hold %v)", c.think, c.use, c.patience, c.ttl, c.fixed, c.hold)
}

// held is a lease and its place in the ledger.
type held struct {
	lease
	*entry
}

// take makes the call's request and records the grant.
func (p *process) take(ctx context.Context, c call, continues *entry) (held, error) {
	options := []quorum.LockOption{quorum.WithTTL(c.ttl)}
	if c.fixed {
		options = append(options, quorum.WithoutRenewal())
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.patience, c.ttl))
	defer cancel()
	grant := history.Grant{Lock: mainLock, Mode: history.Exclusive, Requested: p.world.now()}
	p.world.log("%v asks: %v", p, c)
	l, err := p.request(ctx, c, options, &grant)
	if err != nil {
		return held{}, p.expected(err)
	}
	if two, ok := l.(*quorum.MultiLease); ok {
		other := grant
		other.Lock, other.Token = otherLock, two.Token(otherLock)
		p.record(l, other, nil)
	}
	p.world.count("granted: " + string(c.use))
	return held{l, p.record(l, grant, continues)}, nil
}

func (p *process) request(ctx context.Context, c call, options []quorum.LockOption, grant *history.Grant) (lease, error) {
	switch c.use {
	case reading:
		l, err := either(c, p.AcquireRead, p.TryAcquireRead)(ctx, mainLock, options...)
		if err == nil {
			grant.Mode, grant.Token = history.Shared, fencing.Token(l.Token())
		}
		return l, err
	case lockingTwo:
		l, err := either(c, p.AcquireAll, p.TryAcquireAll)(ctx, []string{otherLock, mainLock}, options...)
		if err == nil {
			grant.Token = l.Token(mainLock)
		}
		return l, err
	case pooling:
		semaphore := p.Semaphore(pool, poolSize)
		l, err := either(c, semaphore.Acquire, semaphore.TryAcquire)(ctx, options...)
		if err == nil {
			grant.Lock, grant.Mode, grant.Slots = pool, history.Slot, poolSize
			grant.Slot, grant.Token = l.Token().Slot, l.Token().Token
		}
		return l, err
	case leading:
		l, err := p.Election(mainLock).Campaign(ctx, p.String(), options...)
		if err == nil {
			grant.Mode, grant.Token = history.Leader, l.Term()
		}
		return l, err
	}
	l, err := either(c, p.Acquire, p.TryAcquire)(ctx, mainLock, options...)
	if err == nil {
		grant.Token = l.Token()
	}
	return l, err
}

func either[F any](c call, wait, try F) F {
	if c.patience == 0 {
		return try
	}
	return wait
}

// expected fails the test for an error that no fault explains, such as ErrConfig.
func (p *process) expected(err error) error {
	if err == nil {
		return nil
	}
	p.world.log("%v: %v", p, err)
	for _, kind := range []error{
		quorum.ErrHeld, quorum.ErrNoQuorum, quorum.ErrLost, quorum.ErrClosed, context.DeadlineExceeded, context.Canceled,
	} {
		if errors.Is(err, kind) {
			return err
		}
	}
	p.world.t.Errorf("unexpected error: %v: %v", p, err)
	return err
}

// perform makes a call from start to end.
func (p *process) perform(c call) {
	if c.use == inspecting {
		p.inspect()
		return
	}
	h, err := p.take(p.alive, c, nil)
	if err != nil {
		return
	}
	switch c.use {
	case reentering:
		p.sleep(c.hold / 2)
		if inner, err := p.take(h.Context(), c, h.entry); err == nil {
			p.world.count("re-entries")
			// Odd tokens leave in the wrong order.
			if h.Token%2 == 1 {
				h, inner = inner, h
			}
			_ = p.expected(inner.Release(p.alive))
		}
		p.sleep(c.hold / 2)
	case exporting:
		p.handOver(h, c)
	default:
		p.sleep(c.hold)
	}
	_ = p.expected(h.Release(p.alive))
}

func (p *process) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-p.alive.Done():
	}
}

// handOver offers an export to two processes, after a wait that it may not outlast.
func (p *process) handOver(h held, c call) {
	w := p.world
	text, err := h.lease.(*quorum.Lease).Export(p.alive)
	if p.expected(err) != nil {
		return
	}
	var adoptions atomic.Int32
	living := w.living()
	for i, adopter := range living[:min(2, len(living))] {
		w.after(c.hold+time.Duration(i)*c.think, func() {
			grant := history.Grant{Lock: mainLock, Mode: history.Exclusive, Requested: w.now()}
			l, err := adopter.Adopt(adopter.alive, text)
			if adopter.expected(err) != nil {
				w.count("adoptions refused")
				return
			}
			w.count("adoptions")
			if adoptions.Add(1) > 1 {
				w.t.Errorf("revival: the export of token %d was adopted twice", l.Token())
			}
			grant.Token = l.Token()
			adopter.record(l, grant, h.entry)
			adopter.sleep(c.hold)
			_ = adopter.expected(l.Release(adopter.alive))
		})
	}
}

func (p *process) inspect() {
	w := p.world
	sight := func(from time.Duration, holders ...quorum.Holder) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.sightings = append(w.sightings, sighting{mainLock, from, w.now(), holders})
	}
	from := w.now()
	info, err := p.Inspect(p.alive, mainLock)
	if p.expected(err) != nil {
		return
	}
	sight(from, info.Holders...)
	if len(info.Holders) != 1 || info.Holders[0].Shared {
		return
	}
	from = w.now()
	switch leader, err := p.Election(mainLock).Leader(p.alive); {
	case p.expected(err) != nil:
	case leader.Term == 0:
		sight(from)
	default:
		sight(from, quorum.Holder{Token: leader.Term})
	}
}
