package bench

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// sleepUntil spends its last moments in the kernel. An idle Go runtime on Linux
// rounds timers up to a millisecond, which would pass for the lock's latency.
func sleepUntil(ctx context.Context, t time.Time) {
	if coarse := time.Until(t) - 2*time.Millisecond; coarse > 0 {
		sleep(ctx, coarse)
	}
	span := syscall.NsecToTimespec(int64(time.Until(t)))
	for span.Nano() > 0 && ctx.Err() == nil {
		if err := syscall.Nanosleep(&span, &span); !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	// A fake clock does not move in the kernel.
	if left := time.Until(t); left > 0 {
		sleep(ctx, left)
	}
}
