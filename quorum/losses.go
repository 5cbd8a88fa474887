package quorum

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/pace"
)

// An outage can take every lease at once, so the log gets a few lines for each
// interval, and then a count.
const (
	lossLogLines    = 10
	lossLogInterval = time.Second
)

// losses reports lost leases from a goroutine of its own. A log that blocks
// must not keep the watchdog from ending the next lease on time.
type losses struct {
	arrived chan struct{}

	mu      sync.Mutex
	pending []loss
}

type loss struct {
	values context.Context
	event  Event
}

func (l *losses) add(values context.Context, event Event) {
	l.mu.Lock()
	l.pending = append(l.pending, loss{values, event})
	l.mu.Unlock()
	pace.Signal(l.arrived)
}

func (l *losses) take() []loss {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.pending
	l.pending = nil
	return taken
}

func (c *Client) reportLosses(ctx context.Context) {
	var intervalEnd <-chan time.Time
	for count := 0; ; {
		ended := false
		select {
		case <-c.losses.arrived:
		case <-intervalEnd:
			ended = true
		case <-ctx.Done():
		}
		closing := ctx.Err() != nil
		for _, lost := range c.losses.take() {
			c.observe(lost.values, lost.event)
			if errors.Is(lost.event.Err, ErrClosed) {
				continue
			}
			if count++; count == 1 {
				intervalEnd = time.After(lossLogInterval)
			}
			if count <= lossLogLines {
				c.logger.WarnContext(lost.values, "quorumlock: a lease was lost",
					"name", lost.event.Name, "token", lost.event.Token, "cause", lost.event.Err)
			}
		}
		if ended || closing {
			if count > lossLogLines {
				c.logger.Warn("quorumlock: more leases were lost", "count", count-lossLogLines)
			}
			count = 0
		}
		if closing {
			return
		}
	}
}
