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
	longestLinger    = 25 * time.Millisecond
	lingerPerRequest = 100 * time.Microsecond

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
	l.scheduleReview()
}

// takeRaises starts a batch with raises, leaving room for the queue.
func (l *Link) takeRaises(requests []Request) []Request {
	for counter, r := range l.raises {
		if len(requests) == maxBatch || len(requests) == maxBatch/2 && len(l.queue) > 0 {
			break
		}
		requests = append(requests, Request{Step: r.claim.Raise(r.token)})
		delete(l.raises, counter)
	}
	l.owedRaises = max(0, min(l.owedRaises-len(requests), len(l.raises)))
	return requests
}

func (l *Link) hasWork() bool { return len(l.queue) > 0 || l.owedRaises > 0 }

// promote moves the first n lingering requests to the queue.
func (l *Link) promote(n int) {
	if n > 0 {
		l.queue = append(l.queue, l.lingering[:n]...)
		l.lingering = slices.Delete(l.lingering, 0, n)
	}
}

func (l *Link) scheduleReview() {
	if !l.reviewing {
		l.reviewing = true
		l.lingerTimer.Reset(min(shortestLinger+time.Duration(len(l.lingering))*lingerPerRequest, longestLinger))
	}
}

// review drops the moot requests and queues those that it has seen before.
func (l *Link) review() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lingering = slices.DeleteFunc(l.lingering, func(r Request) bool { return r.isMoot() })
	due := 0
	for i := range l.lingering {
		if l.lingering[i].reviewed {
			due++
		}
		l.lingering[i].reviewed = true
	}
	l.promote(due)
	if now := time.Now(); !now.Before(l.raisesDue) {
		l.owedRaises, l.raisesDue = len(l.raises), now.Add(raiseDelay)
	}
	if l.hasWork() {
		l.signal()
	}
	if l.reviewing = false; len(l.lingering) > 0 || len(l.raises) > 0 {
		l.scheduleReview()
	}
}
