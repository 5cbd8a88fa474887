// Package pace spaces out retries and wake-ups.
package pace

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff doubles a delay from First up to Limit.
type Backoff struct {
	First, Limit time.Duration
	last         time.Duration
}

// Next returns the next delay, with jitter.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.First), b.Limit)
	return Jitter(b.last)
}

// Reset starts again from First.
func (b *Backoff) Reset() { b.last = 0 }

// Jitter takes up to a quarter off d, so that clients do not move in step.
func Jitter(d time.Duration) time.Duration { return d - rand.N(d/4+1) }

// Sleep waits for d and reports whether ctx outlasted it.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal wakes the goroutine that receives from a channel with a buffer of one.
// Signals that it has not taken yet merge.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
