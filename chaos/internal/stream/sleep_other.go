//go:build !linux

package stream

import "time"

func sleepPrecisely(d time.Duration) { time.Sleep(d) }
