package fencing

import (
	"context"
	"math"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Guard fences data that lives in this process's memory. Its marks die with
// the process, so data that outlives it needs the guard of its own store.
//
// The zero value is ready to use. A Guard must not be copied after first use.
type Guard struct {
	mu      sync.Mutex
	entries map[markKey]*entry
	floor   Token // the exclusive mark of every resource without an entry
}

type entry struct {
	turn *semaphore.Weighted // a reader takes one unit and a writer all

	// Under Guard.mu.
	marks marks
	calls int // running or waiting; Retire must leave them their turn
}

const allTurns = math.MaxInt64

// Do runs fn, alone on the resource, unless the resource has seen a higher
// token. Use it for an exclusive holder's reads as well as its writes.
// The mark stays raised if fn fails or panics.
func (g *Guard) Do(resource string, token Token, fn func() error) error {
	return g.do(context.Background(), token.claimOn(resource), fn)
}

// DoRead runs fn, which must only read, unless the resource has seen a higher
// exclusive token. Readers run side by side.
func (g *Guard) DoRead(resource string, token SharedToken, fn func() error) error {
	return g.do(context.Background(), token.claimOn(resource), fn)
}

// DoSlot is Do for one slot of a semaphore. Different slots run side by side.
func (g *Guard) DoSlot(resource string, token SlotToken, fn func() error) error {
	return g.do(context.Background(), token.claimOn(resource), fn)
}

// Retire frees the marks that are at or below floor. From then on a resource
// without a mark refuses tokens below floor, so no old token gets back in.
// That includes resources not seen yet: choose a floor that every lock in use
// with this guard has reached.
func (g *Guard) Retire(floor Token) error {
	if err := floor.validate(); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.floor = max(g.floor, floor)
	kept := map[markKey]*entry{} // a new map, since deleting never shrinks one
	for key, e := range g.entries {
		if e.calls > 0 || e.marks.highest() > floor {
			kept[key] = e
		}
	}
	g.entries = kept
	return nil
}

func (g *Guard) do(ctx context.Context, c claim, fn func() error) error {
	if err := c.validate(); err != nil {
		return err
	}
	e, err := g.arrive(c)
	if err != nil {
		return err
	}
	defer g.leave(e)

	turns := int64(allTurns)
	if c.shared {
		turns = 1
	}
	if !e.turn.TryAcquire(turns) {
		if err := e.waitForTurn(ctx, turns); err != nil {
			return err
		}
	}
	defer e.turn.Release(turns)

	// A successor may have come, and even gone, since arrive.
	g.mu.Lock()
	_, err = c.raise(e.marks)
	g.mu.Unlock()
	if err != nil {
		return err
	}
	return runCallback(fn)
}

// arrive raises the mark before any wait, so that a stale token is refused at
// once and cannot hold up its successor.
func (g *Guard) arrive(c claim) (*entry, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e, known := g.entries[c.markKey]
	current := marks{exclusive: g.floor}
	if known {
		current = e.marks
	}
	raised, err := c.raise(current)
	if err != nil {
		return nil, err
	}
	if !known {
		if g.entries == nil {
			g.entries = map[markKey]*entry{}
		}
		e = &entry{turn: semaphore.NewWeighted(allTurns)}
		// The name may be a slice of something large, such as a request.
		g.entries[markKey{strings.Clone(c.resource), c.slot}] = e
	}
	e.marks = raised
	e.calls++
	return e, nil
}

func (g *Guard) leave(e *entry) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e.calls--
}

func (e *entry) waitForTurn(ctx context.Context, turns int64) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := limitNestedWait(cancel)
	defer stop()
	if e.turn.Acquire(ctx, turns) != nil {
		return context.Cause(ctx)
	}
	return nil
}
