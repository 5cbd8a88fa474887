package watchdog

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const ttl = 3 * time.Second

var (
	errStopped = errors.New("stopped")

	fixedValidity   = ttl - Drift(ttl)
	renewedValidity = fixedValidity - ttl/20
)

// holder writes down when it was called, from the start of its lease.
type holder struct {
	Lease
	start    time.Time
	succeeds bool

	mu    sync.Mutex
	calls []string
}

func (h *holder) Renew() {
	h.note("renew")
	if h.succeeds {
		_ = h.Extend(time.Now())
	}
}

func (h *holder) Ended(cause error) { h.note(cause.Error()) }

func (h *holder) note(call string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, at(time.Since(h.start), call))
}

func at(when time.Duration, call any) string { return fmt.Sprint(when, " ", call) }

type bench struct {
	*Watchdog
	t     *testing.T
	ahead atomic.Int64 // of the timers
}

func run(t *testing.T, test func(b *bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t}
		b.Watchdog = New(func() time.Time { return time.Now().Add(time.Duration(b.ahead.Load())) })
		defer b.Close(errStopped)
		test(b)
	})
}

func (b *bench) watch(terms Terms, renewalSucceeds bool) *holder {
	b.t.Helper()
	h := &holder{start: time.Now(), succeeds: renewalSucceeds}
	terms.Start = h.start
	b.wantErr(b.Watch(&h.Lease, h, terms), nil)
	return h
}

func (b *bench) wantErr(got, want error) {
	b.t.Helper()
	if !errors.Is(got, want) {
		b.t.Errorf("got error %v, want %v", got, want)
	}
}

func (b *bench) wantCalls(h *holder, want ...string) {
	b.t.Helper()
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if fmt.Sprint(h.calls) != fmt.Sprint(want) {
		b.t.Errorf("got calls %q, want %q", h.calls, want)
	}
}

func TestRenewsEachThirdOfTheTTLUntilTheMaximumHold(t *testing.T) {
	run(t, func(b *bench) {
		h := b.watch(Terms{TTL: ttl, Renew: true, MaxHold: 3500 * time.Millisecond}, true)
		time.Sleep(2 * ttl)
		b.wantCalls(h, "1s renew", "2s renew", "3s renew", at(3500*time.Millisecond, ErrMaxHold))
	})
}

func TestRetriesEachTenthAndGivesUpBeforeTheTTL(t *testing.T) {
	run(t, func(b *bench) {
		h := b.watch(Terms{TTL: ttl, Renew: true}, false)
		time.Sleep(2 * ttl)
		b.wantCalls(h, "1s renew", "1.3s renew", "1.6s renew", "1.9s renew", "2.2s renew", "2.5s renew", "2.8s renew",
			at(renewedValidity, ErrExpired))
	})
}

func TestValidityCountsFromTheStartOfTheLatestRenewal(t *testing.T) {
	run(t, func(b *bench) {
		h := b.watch(Terms{TTL: ttl}, false)
		time.Sleep(2 * time.Second)
		b.wantErr(h.Extend(h.start.Add(time.Second)), nil)
		b.wantErr(h.Extend(h.start), nil) // an earlier one comes back later
		if left, _ := h.Remaining(); left != fixedValidity-time.Second {
			b.t.Errorf("%v remain", left)
		}
		time.Sleep(2 * ttl)
		b.wantCalls(h, at(time.Second+fixedValidity, ErrExpired))
	})
}

func TestRenewalThatReturnsAfterAPauseRevivesNothing(t *testing.T) {
	run(t, func(b *bench) {
		h := b.watch(Terms{TTL: ttl}, false)
		synctest.Wait()
		b.ahead.Store(int64(ttl))
		b.wantErr(h.Extend(time.Now().Add(ttl)), ErrExpired)
		b.ahead.Store(0)
		_, err := h.Remaining()
		b.wantErr(err, ErrExpired)
		b.wantErr(h.End(errStopped), ErrExpired)
		b.wantCalls(h, at(0, ErrExpired))
	})
}

func TestSuspendIsNoticedWithoutBeingAsked(t *testing.T) {
	run(t, func(b *bench) {
		h := b.watch(Terms{TTL: time.Hour, Renew: true}, true)
		synctest.Wait()
		b.ahead.Store(int64(time.Hour))
		time.Sleep(time.Second)
		b.wantCalls(h, at(longestSleep, ErrExpired))
	})
}

// No time.Time can be made whose two clocks disagree.
func TestEitherClockEndsALease(t *testing.T) {
	l := Lease{until: instant{ttl, ttl}, limit: instant{never, never}}
	for now, want := range map[instant]error{{ttl - 1, ttl - 1}: nil, {0, ttl}: ErrExpired, {ttl, -time.Hour}: ErrExpired} {
		if got := l.overdue(now); !errors.Is(got, want) {
			t.Errorf("at %+v: got %v, want %v", now, got, want)
		}
	}
}

func TestEachOfManyLeasesEndsOnTimeAndOnce(t *testing.T) {
	run(t, func(b *bench) {
		holders := make([]*holder, 200)
		for i := range holders {
			holders[i] = b.watch(Terms{TTL: time.Duration(i*37%200+1) * 10 * time.Millisecond}, false)
			synctest.Wait()
		}
		for i := 0; i < len(holders); i += 3 {
			b.wantErr(holders[i].End(errStopped), errStopped)
		}
		time.Sleep(ttl)
		for i, h := range holders {
			if i%3 == 0 {
				b.wantCalls(h, at(0, errStopped))
			} else {
				b.wantCalls(h, at(h.ttl-Drift(h.ttl), ErrExpired))
			}
		}
	})
}

func TestWatchRefusesALateGrantAndAClosedWatchdog(t *testing.T) {
	run(t, func(b *bench) {
		refused := new(holder)
		b.wantErr(b.Watch(&refused.Lease, refused, Terms{Start: time.Now().Add(-fixedValidity), TTL: ttl}), ErrExpired)
		h := b.watch(Terms{TTL: ttl}, false)
		b.Close(errStopped)
		b.wantCalls(h, at(0, errStopped))
		b.wantErr(b.Watch(&refused.Lease, refused, Terms{Start: time.Now(), TTL: ttl}), errStopped)
		b.wantCalls(refused)
	})
}

func TestWallStepEndsALeaseThatIsNotNextDue(t *testing.T) {
	run(t, func(b *bench) {
		next, later := b.watch(Terms{TTL: time.Minute}, false), b.watch(Terms{TTL: time.Hour}, false)
		b.mu.Lock()
		later.until.wall = time.Second
		b.noticeWallStep(instant{monotonic: 0, wall: 2 * time.Second})
		first := b.leases[0]
		b.mu.Unlock()
		if first != &later.Lease || next.due == 0 {
			b.t.Error("the lease that the wall clock overtook is not the first due")
		}
	})
}

func TestShortSuspendBringsTheRenewalForward(t *testing.T) {
	run(t, func(b *bench) {
		const asleep = 50 * time.Minute
		h := b.watch(Terms{TTL: time.Hour, Renew: true}, true)
		b.mu.Lock()
		b.noticeWallStep(instant{monotonic: 0, wall: asleep})
		due := h.due
		b.mu.Unlock()
		if due > 0 {
			b.t.Errorf("with under 10 minutes left, the renewal is due in %v", due)
		}
	})
}
