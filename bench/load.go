package bench

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// Limits of a Load.
const (
	MaxCallers = 100_000
	MaxRate    = 10_000_000
)

const defaultGrace = 10 * time.Second

// Load is what callers do. Each repeats a cycle: acquire, hold and release.
type Load struct {
	Callers int
	// Duration is the measured window, which follows Warmup.
	Warmup, Duration time.Duration
	// Grace is how long cycles may go on after the window before they fail.
	// The default is 10 s.
	Grace time.Duration
	// Rate is the cycles due each second, over all callers. A cycle that finds
	// no free caller waits for one, and the wait is part of its acquire latency,
	// so a stall counts against every cycle that it delays. 0 is a closed loop,
	// in which each caller starts a cycle when its last one ends.
	Rate float64
	// Name is the one lock that a Contended load wants. Otherwise each cycle
	// has a name of its own that starts with it.
	Name      string
	Contended bool
	// Hold is a caller's work inside the lock, and Pause its work between locks.
	Hold, Pause time.Duration
}

func (l Load) check() error {
	switch {
	case l.Callers < 1 || l.Callers > MaxCallers:
		return fmt.Errorf("a load has 1 to %d callers, not %d", MaxCallers, l.Callers)
	case l.Duration <= 0:
		return fmt.Errorf("the duration must be positive, not %v", l.Duration)
	case l.Warmup < 0 || l.Grace < 0 || l.Hold < 0 || l.Pause < 0:
		return errors.New("the warm-up, the grace, the hold and the pause cannot be negative")
	case l.Rate != 0 && (!(l.Rate*l.Duration.Seconds() >= 1) || l.Rate > MaxRate):
		return fmt.Errorf("a rate must be at most %d a second and give at least one cycle in %v, and %v does not", MaxRate, l.Duration, l.Rate)
	}
	return nil
}

func (l Load) limit() time.Duration { return l.Warmup + l.Duration + cmp.Or(l.Grace, defaultGrace) }
