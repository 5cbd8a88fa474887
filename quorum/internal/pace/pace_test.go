package pace

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestBackoffDoublesToItsLimitWithJitter(t *testing.T) {
	backoff := Backoff{First: time.Second, Limit: 5 * time.Second}
	seen := map[time.Duration]bool{}
	for range 10 {
		for _, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second} {
			got := backoff.Next()
			if seen[got] = true; got > want || got < want*3/4 {
				t.Errorf("got %v, want up to a quarter below %v", got, want)
			}
		}
		backoff.Reset()
	}
	if len(seen) <= 5 {
		t.Errorf("no jitter in %v", seen)
	}
	if got := Jitter(0); got != 0 {
		t.Errorf("Jitter(0) = %v", got)
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		start := time.Now()
		if first, second := Sleep(ctx, 2*time.Second), Sleep(ctx, time.Hour); !first || second || time.Since(start) != 3*time.Second {
			t.Errorf("got %v and %v after %v", first, second, time.Since(start))
		}
	})
}
