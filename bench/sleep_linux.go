package bench

import (
	"context"
	"syscall"
	"time"
)

// sleepUntil spends its last moments in the kernel. An idle Go runtime on Linux
// rounds timers up to a millisecond, which would pass for the lock's latency.
func sleepUntil(ctx context.Context, t time.Time) {
	if coarse := time.Until(t) - 2*time.Millisecond; coarse > 0 {
		sleep(ctx, coarse)
	}
	for left := time.Until(t); left > 0 && ctx.Err() == nil; left = time.Until(t) {
		span := syscall.NsecToTimespec(int64(left))
		_ = syscall.Nanosleep(&span, nil) // interrupted: go round again
	}
}
