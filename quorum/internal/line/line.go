// Package line orders the goroutines of one client that want the same lock.
// Only the first asks the nodes, so their number adds no load.
package line

import (
	"sync"
	"sync/atomic"

	"github.com/quorumlock/quorumlock/quorum/internal/pace"
)

// clockStep is how far back, in microseconds, an arrival has to be to show that
// the clock was set. Keeping to the old time would then put every later caller
// behind those of all other clients.
const clockStep = 1_000_000

// Lines has a line for each key that is being acquired. The zero value works.
type Lines struct {
	mu      sync.Mutex
	byKey   map[string]ends
	arrival int64
}

type ends struct{ first, last *Place }

// Place is one caller's place in a line.
type Place struct {
	// Arrival is the time given to Join, made unique and increasing unless the clock was set back.
	Arrival int64

	lines  *Lines
	key    string
	shared bool
	wakes  atomic.Int32

	// Guarded by lines.mu.
	prev, next *Place
	wake       chan struct{} // made once the caller has had to wait
}

// Join puts a caller at the end of a key's line, and reports whether it may
// ask the nodes at once: if it is first, or a reader behind readers that have
// not been turned away.
func (l *Lines) Join(p *Place, key string, shared bool, arrival int64) (mayAsk bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if behind := l.arrival - arrival; behind >= 0 && behind < clockStep {
		arrival = l.arrival + 1
	}
	l.arrival = arrival
	line := l.byKey[key]
	*p = Place{Arrival: l.arrival, lines: l, key: key, shared: shared, prev: line.last}
	if line.last == nil {
		line.first, mayAsk = p, true
	} else {
		line.last.next, mayAsk = p, shared && line.last.shared && line.last.wake == nil && line.first.wake == nil
	}
	if !mayAsk {
		p.wake = make(chan struct{}, 1)
	}
	line.last = p
	if l.byKey == nil {
		l.byKey = make(map[string]ends)
	}
	l.byKey[key] = line
	return mayAsk
}

// Wait returns the channel that says when to ask again, and whether the
// caller is first. Only the first may queue on the nodes.
func (p *Place) Wait() (wake <-chan struct{}, first bool) {
	p.lines.mu.Lock()
	defer p.lines.mu.Unlock()
	if p.wake == nil {
		p.wake = make(chan struct{}, 1)
	}
	return p.wake, p.prev == nil
}

// Leave takes the caller out and wakes its successor. A first reader that was
// granted the lock after waiting also wakes the readers behind it.
func (p *Place) Leave(granted bool) {
	l := p.lines
	l.mu.Lock()
	defer l.mu.Unlock()
	line := l.byKey[p.key]
	if p.next != nil {
		p.next.prev = p.prev
	} else {
		line.last = p.prev
	}
	if p.prev != nil {
		p.prev.next = p.next
		l.byKey[p.key] = line
		return
	}
	if line.first = p.next; line.first == nil {
		delete(l.byKey, p.key)
		return
	}
	l.byKey[p.key] = line
	line.first.signal()
	for reader := line.first; granted && p.shared && p.wake != nil && reader != nil && reader.shared; reader = reader.next {
		reader.signal()
	}
}

// Wakes returns how many calls of Wake have reached the caller.
func (p *Place) Wakes() int { return int(p.wakes.Load()) }

// Wake tells the first caller for a key to ask again.
func (l *Lines) Wake(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if first := l.byKey[key].first; first != nil {
		first.wakes.Add(1)
		first.signal()
	}
}

// WakeAll tells the first caller for every key to ask again.
func (l *Lines) WakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.byKey {
		line.first.signal()
	}
}

func (p *Place) signal() { pace.Signal(p.wake) }
