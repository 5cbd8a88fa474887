package link

import (
	"slices"
	"time"

	"github.com/quorumlock/quorumlock/script"
)

// An unhurried request goes once it has been queued for a whole linger. By then
// a short lock is over, and a node outside the fastest majority is spared it.
// The linger grows with the crowd, in which every lock takes longer.
const (
	shortestLinger   = time.Millisecond
	longestLinger    = 10 * time.Millisecond
	lingerPerRequest = 25 * time.Microsecond

	// A longer queue is of requests that are not about to become moot.
	longestReviewed = 1 << 13

	// raiseDelay is how long counters may lag on a node that gets nothing else.
	raiseDelay = 50 * time.Millisecond
)

type raise struct {
	claim script.Claim
	token int64
}

// Raise brings the node's counter for a claim up to token, ahead of the next
// batch, so that its votes agree with the others' again.
func (l *Link) Raise(claim script.Claim, token int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == nil || l.raises[claim.Counter()].token >= token {
		return
	}
	if len(l.raises) == 0 {
		l.raisesDue = time.Now().Add(raiseDelay)
	}
	l.raises[claim.Counter()] = raise{claim, token}
	l.linger()
}

func (l *Link) queueRaises() {
	if len(l.raises) == 0 {
		return
	}
	requests := make([]Request, 0, len(l.raises)+len(l.queue))
	for _, r := range l.raises {
		requests = append(requests, Request{Step: r.claim.Raise(r.token)})
	}
	clear(l.raises)
	l.queue = append(requests, l.queue...)
}

func (l *Link) linger() {
	if !l.lingering {
		l.lingering = true
		l.lingerTimer.Reset(min(shortestLinger+time.Duration(len(l.queue))*lingerPerRequest, longestLinger))
	}
}

func (l *Link) reviewQueue() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lingering = false
	due := len(l.queue) > longestReviewed || len(l.raises) > 0 && !time.Now().Before(l.raisesDue)
	if len(l.queue) <= longestReviewed {
		l.queue = slices.DeleteFunc(l.queue, func(r Request) bool { return r.isMoot() })
		for i := range l.queue {
			due = due || l.queue[i].lingered
			l.queue[i].lingered = true
		}
	}
	if due {
		l.hurry()
	} else if len(l.queue) > 0 || len(l.raises) > 0 {
		l.linger()
	}
}
