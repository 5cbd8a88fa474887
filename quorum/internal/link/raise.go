package link

import (
	"time"

	"github.com/quorumlock/quorumlock/script"
)

// raiseDelay is how long counters may lag on a node that gets nothing else.
const raiseDelay = 50 * time.Millisecond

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
	l.raises[claim.Counter()] = raise{claim, token}
	if !l.raising {
		l.raising = true
		l.raiseTimer.Reset(raiseDelay)
	}
}

// oweRaises sends the raises that no batch has taken along.
func (l *Link) oweRaises() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.raising, l.owedRaises = false, len(l.raises); l.owedRaises > 0 {
		l.signal()
	}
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
