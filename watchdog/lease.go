package watchdog

import (
	"container/heap"
	"math"
	"time"
)

// Terms say how long a lease lasts.
type Terms struct {
	Start   time.Time // read before the first request for the lease was sent
	TTL     time.Duration
	MaxHold time.Duration // from Watch; 0 for none
	Renew   bool
}

// Drift is how far two clocks are assumed to part, at most, over d.
func Drift(d time.Duration) time.Duration { return d/100 + 2*time.Millisecond }

// Lease is the validity of one grant. Once ended it stays ended.
type Lease struct {
	watchdog *Watchdog
	holder   Holder
	ttl      time.Duration
	renews   bool
	limit    instant

	// Guarded by watchdog.mu.
	until instant
	due   time.Duration
	index int
	cause error
}

// Remaining reads the clock and returns how long the lease is still valid, or
// why it has ended.
func (l *Lease) Remaining() (time.Duration, error) { return l.check(nil) }

// Extend moves validity on after a renewal that began at start. If the lease
// has ended, even unnoticed, it returns why.
func (l *Lease) Extend(start time.Time) error {
	_, err := l.check(&start)
	return err
}

func (l *Lease) check(renewed *time.Time) (time.Duration, error) {
	w := l.watchdog
	now := w.instant(w.now())
	w.mu.Lock()
	if l.cause != nil {
		defer w.mu.Unlock()
		return 0, l.cause
	}
	if cause := l.overdue(now); cause != nil {
		l.endAndUnlock(cause)
		return 0, cause
	}
	defer w.mu.Unlock()
	if renewed != nil && l.restart(w.instant(*renewed)) {
		heap.Fix(&w.leases, l.index)
	}
	return l.left(now), nil
}

func (l *Lease) left(now instant) time.Duration { return min(l.until.since(now), l.limit.since(now)) }

// End ends the lease, unless it has ended, and returns the cause that stands.
func (l *Lease) End(cause error) error {
	l.watchdog.mu.Lock()
	if l.cause != nil {
		defer l.watchdog.mu.Unlock()
		return l.cause
	}
	l.endAndUnlock(cause)
	return cause
}

func (l *Lease) endAndUnlock(cause error) {
	l.cause = cause
	heap.Remove(&l.watchdog.leases, l.index)
	l.watchdog.ending.Add(1)
	defer l.watchdog.ending.Done()
	l.watchdog.mu.Unlock()
	l.holder.Ended(cause)
}

// restart counts validity from start, unless a later renewal came back first.
func (l *Lease) restart(start instant) bool {
	validity := l.ttl - Drift(l.ttl)
	if l.renews {
		// A lease that went this long unrenewed is as good as lost. Giving up
		// early leaves a busy process time to tell the holder.
		validity -= l.ttl / 20
	}
	until := start.add(validity)
	if l.until != (instant{}) && until.monotonic <= l.until.monotonic {
		return false
	}
	l.until = until
	l.schedule(start.monotonic + l.ttl/3)
	return true
}

func (l *Lease) schedule(renewal time.Duration) {
	l.due = min(l.until.monotonic, l.limit.monotonic)
	if l.renews {
		l.due = min(l.due, renewal)
	}
}

func (l *Lease) overdue(now instant) error {
	switch {
	case l.until.since(now) <= 0:
		return ErrExpired
	case l.limit.since(now) <= 0:
		return ErrMaxHold
	}
	return nil
}

// never is far off, yet safe to add to and subtract from.
const never = time.Duration(math.MaxInt64 / 4)

// instant is a time on both clocks, from the Watchdog's epoch. The monotonic
// one stops during suspend and the wall one can step back, so a deadline has
// passed when either says so.
type instant struct{ monotonic, wall time.Duration }

func (w *Watchdog) instant(t time.Time) instant {
	return instant{t.Sub(w.epoch), time.Duration(t.UnixNano() - w.epoch.UnixNano())}
}

func (i instant) add(d time.Duration) instant {
	d = min(d, never)
	return instant{i.monotonic + d, i.wall + d}
}

func (i instant) since(earlier instant) time.Duration {
	return min(i.monotonic-earlier.monotonic, i.wall-earlier.wall)
}
