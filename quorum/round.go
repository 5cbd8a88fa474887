package quorum

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

// round is one request fanned out to all nodes, and the tally of their answers.
// Its caller goes on once the answers decide; stragglers are tallied later.
type round struct {
	client *Client
	view   *view // taken before any request was sent
	rules  *rules
	// react, if set, hears of each answer, late ones too.
	react func(node int, ballot tally.Ballot, count tally.Tally)

	unhurried nodeSet
	isRace    bool          // its winners may become the fastest majority
	reached   atomic.Uint32 // the nodes that may have the request, and the withdrawn bit
	moot      atomic.Bool   // its unhurried requests need not be sent
	decided   chan struct{}

	mu        sync.Mutex
	count     tally.Tally
	answers   []answer
	yes       nodeSet
	isDecided bool
	unwritten nodeSet
	written   chan struct{} // closed when unwritten is empty, if anyone waits
}

const withdrawn = 1 << 31

func (c *Client) newRound(v *view, r *rules) *round {
	n := len(c.links)
	return &round{
		client: c, view: v, rules: r,
		decided: make(chan struct{}), count: tally.Tally{N: n}, answers: make([]answer, n),
	}
}

// ask sends a step to every admitted node: to the fastest majority at once, and
// to the rest a moment later, or as soon as that majority falls short.
func (r *round) ask(step script.Step) *round {
	fastest := r.client.fastest.get()
	r.isRace = true
	for node := range r.view.Nodes {
		if fastest.has(node) && r.view.Nodes[node].State != roster.Serving {
			return r.askAll(step)
		}
	}
	return r.fanOut(step, firstNodes(len(r.answers))&^fastest)
}

func (r *round) askAll(step script.Step) *round { return r.fanOut(step, 0) }

func (r *round) fanOut(step script.Step, unhurried nodeSet) *round {
	r.unhurried = unhurried
	// The unhurried go first, so that an early refusal finds them queued.
	for _, later := range [...]bool{true, false} {
		for node := range r.view.Nodes {
			switch m := &r.view.Nodes[node]; {
			case unhurried.has(node) != later:
			case r.view.Conflict != nil:
				// Two addresses may be one server, which must not count twice.
				r.abstain(node, r.view.Conflict)
			case m.Admitted():
				r.send(node, link.Request{Step: step, Unhurried: later})
			default:
				r.abstain(node, m.Cause)
			}
		}
	}
	return r
}

func (r *round) send(node int, request link.Request) {
	if request.Caller = r; request.Unhurried {
		request.Moot = &r.moot
	}
	if err := r.client.links[node].Send(request); err != nil {
		r.abstain(node, err)
	}
}

func (r *round) abstain(node int, cause error) {
	r.Answered(node, link.Answer{Result: script.Result{Status: script.Failed, Err: cause}})
}

// withdraw drops the requests that are still queued, and returns the nodes that
// may have one. Whatever is sent to those next arrives after it.
func (r *round) withdraw() nodeSet {
	reached := r.reached.Or(withdrawn)
	r.moot.Store(true)
	return nodeSet(reached &^ withdrawn)
}

func (r *round) Wanted(node int) bool {
	for {
		reached := r.reached.Load()
		if reached&withdrawn != 0 {
			return false
		}
		if r.reached.CompareAndSwap(reached, reached|uint32(oneNode(node))) {
			return true
		}
	}
}

func (r *round) Written(node int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.markWritten(node)
}

func (r *round) markWritten(node int) {
	if r.unwritten &^= oneNode(node); r.unwritten == 0 && r.written != nil {
		close(r.written)
		r.written = nil
	}
}

func (r *round) Answered(node int, a link.Answer) {
	ballot, cause := r.rules.ballot(&r.view.Nodes[node], a)
	a.Err = cause
	r.mu.Lock()
	r.answers[node] = answer{a.Result, a.Report, ballot}
	r.count.Add(ballot)
	if ballot == tally.Yes {
		r.yes |= oneNode(node)
	}
	r.markWritten(node)
	count, open := r.count, !r.isDecided
	decides := open && r.rules.enough(count)
	if decides {
		r.isDecided = true
		if r.isRace && count.Outcome() == tally.Won && count.No == 0 {
			r.client.fastest.note(r.yes)
		}
	}
	r.mu.Unlock()

	if r.react != nil {
		r.react(node, ballot, count)
	}
	if decides {
		close(r.decided)
	} else if open && ballot != tally.Yes && !r.unhurried.has(node) {
		r.hurry()
	}
}

// hurry sends the unhurried requests that have not gone yet.
func (r *round) hurry() {
	waiting := r.unhurried &^ nodeSet(r.reached.Load())
	for node, l := range r.client.links {
		if waiting.has(node) {
			l.Hurry()
		}
	}
}

// await returns the tally once it is enough, or when ctx ends or the limit
// passes. Then nodes that have not answered are void.
func (r *round) await(ctx context.Context, limit time.Duration) tally.Tally {
	count, _ := r.awaitDecision(ctx, limit)
	return count
}

func (r *round) awaitDecision(ctx context.Context, limit time.Duration) (count tally.Tally, decided bool) {
	timer, reused := r.client.timers.Get().(*time.Timer)
	if reused {
		timer.Reset(limit)
	} else {
		timer = time.NewTimer(limit)
	}
	select {
	case <-r.decided:
	case <-timer.C:
	case <-ctx.Done():
	}
	timer.Stop()
	r.client.timers.Put(timer)

	r.mu.Lock()
	defer r.mu.Unlock()
	count = r.count
	count.Void += count.Pending()
	return count, r.isDecided
}

// snapshot returns the answers so far.
func (r *round) snapshot() []answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]answer(nil), r.answers...)
}

// values appends the values of the yes answers so far.
func (r *round) values(into []int64) []int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.answers {
		if r.answers[i].ballot == tally.Yes {
			into = append(into, r.answers[i].Value)
		}
	}
	return into
}

// where returns the nodes whose answer so far the filter accepts.
func (r *round) where(accept func(*answer) bool) (nodes nodeSet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for node := range r.answers {
		if accept(&r.answers[node]) {
			nodes |= oneNode(node)
		}
	}
	return nodes
}

// failure returns an error with the cause from each node that did not say yes.
func (r *round) failure(op, name string, kind error) *Error {
	err := &Error{Op: op, Name: name, Err: kind}
	for node, a := range r.snapshot() {
		if cause := a.cause(); cause != nil {
			err.Nodes = append(err.Nodes, NodeError{r.view.Nodes[node].Address, cause})
		}
	}
	return err
}
