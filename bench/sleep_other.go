//go:build !linux

package bench

import (
	"context"
	"time"
)

func sleepUntil(ctx context.Context, t time.Time) { sleep(ctx, time.Until(t)) }
