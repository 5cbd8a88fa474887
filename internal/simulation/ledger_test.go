package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/quorumlock/quorumlock/chaos/history"
	"github.com/quorumlock/quorumlock/quorum"
)

// longestLease is far more than any call holds one.
const longestLease = 5 * time.Minute

// ledger is what the callers were told. world.mu guards it.
type ledger struct {
	entries     []*entry
	sightings   []sighting
	clocksWrong bool // beyond what Exclusion assumes, so that only tokens are judged
}

// entry is one lease. Its LastValid is the latest time that it promised its
// holder, so a paused holder counts as holding.
type entry struct {
	history.Grant
	continues *entry // the lease that this one re-entered or adopted
}

// sighting is an answer of Inspect or Leader.
type sighting struct {
	lock     string
	from, to time.Duration
	holders  []quorum.Holder
}

// lease is what all kinds of lease have.
type lease interface {
	Err() error
	Context() context.Context
	Extend(context.Context) error
	Release(context.Context) error
}

// record follows a lease that was just granted, to its end and beyond.
func (p *process) record(l lease, grant history.Grant, continues *entry) *entry {
	w := p.world
	grant.Client, grant.Granted = p.id, w.now()
	e := &entry{grant, continues}
	w.log("%v holds %s (%s, slot %d) with token %d", p, grant.Lock, grant.Mode, grant.Slot, grant.Token)
	w.mu.Lock()
	w.entries = append(w.entries, e)
	w.mu.Unlock()

	ended := make(chan time.Duration, 1)
	context.AfterFunc(l.Context(), func() { ended <- w.now() })
	w.tasks.Go(func() {
		var promised, end time.Duration
		for end == 0 {
			if w.now() > grant.Granted+longestLease {
				w.t.Errorf("revival: the context of %v's lease with token %d never ended", p, grant.Token)
				return
			}
			left := p.validity(l)
			if left > 0 {
				promised = w.now() + left
			}
			select {
			case end = <-ended:
			case <-time.After(max(left/8, time.Millisecond)):
			}
		}
		e.LastValid, e.Ended = min(promised, end), end
		w.log("%v's token %d ended at %v: %v", p, grant.Token, e.LastValid, l.Err())
		if err := l.Err(); errors.Is(err, quorum.ErrLost) && !errors.Is(err, quorum.ErrClosed) {
			w.count("leases lost")
		}
		// Renewals that were under way come back in this time.
		for wait := time.Millisecond; wait < time.Second; wait *= 4 {
			if l.Err() == nil || l.Extend(context.Background()) == nil {
				w.t.Errorf("revival: %v's lease with token %d ended at %v and is valid at %v", p, grant.Token, end, w.now())
			}
			time.Sleep(wait)
		}
	})
	return e
}

// validity is for how long the lease says that it stays valid, on the true clock.
func (p *process) validity(l lease) time.Duration {
	if timed, ok := l.(interface{ Remaining() time.Duration }); ok {
		return time.Duration(float64(timed.Remaining()) / (1 + p.drift))
	}
	if l.Err() == nil {
		return time.Nanosecond
	}
	return 0
}

func (w *world) judge() {
	var checker history.Checker
	checker.Add(w.grants())
	verdict := checker.Verdict(history.Run{})
	report := func(property string) {
		for _, violation := range verdict.Property(property).Violations {
			w.t.Errorf("%s: %s: %s", property, violation.Lock, violation.Text)
		}
	}
	report(history.Tokens)
	if w.clocksWrong {
		w.counts["schedules with clock leaps, where overlaps are allowed"] = 1
		return
	}
	report(history.Exclusion)
	for _, s := range w.sightings {
		w.judgeSighting(s)
	}
}

// grants joins each lease with those that continue it. So nobody may get the
// lock between an export and its adoption.
func (w *world) grants() (grants []history.Grant) {
	for _, e := range w.entries {
		if e.continues != nil {
			continue
		}
		grant := e.Grant
		for _, next := range w.entries {
			if next.continues != e {
				continue
			}
			grant.LastValid = max(grant.LastValid, next.LastValid)
			if next.Token != e.Token {
				w.t.Errorf("tokens: a lease with token %d went on with token %d", e.Token, next.Token)
			}
		}
		grants = append(grants, grant)
	}
	return grants
}

// judgeSighting wants every lease listed that was valid from call to answer.
func (w *world) judgeSighting(s sighting) {
	for _, e := range w.entries {
		if e.Lock != s.lock || e.Granted >= s.from || e.LastValid <= s.to {
			continue
		}
		w.counts["holders seen by Inspect or Leader"]++
		if !slices.ContainsFunc(s.holders, func(h quorum.Holder) bool { return h.Token == e.Token || h.Token == 0 }) {
			w.t.Errorf("inspection: from %v to %v token %d held %s, and the answer was %+v", s.from, s.to, e.Token, s.lock, s.holders)
		}
	}
}
