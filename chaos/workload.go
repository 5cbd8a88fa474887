package chaos

import (
	"context"
	"fmt"
	"slices"

	"github.com/quorumlock/quorumlock/chaos/history"
)

// Workload is what callers do under a lock, again and again.
type Workload struct {
	// Name is also the name of its lock, with ":1" and so on if there are several.
	Name string
	// Modes are drawn from for each request. The default is Exclusive.
	Modes []history.Mode
	// Slots is the size of the semaphore, whose only mode is Slot.
	Slots int
	// Initial is the first value of the number that Section.Read returns.
	Initial int64
	// Section runs with the lock held, in many goroutines. Any error but
	// ErrLeaseEnded or fencing.ErrStale is a violation.
	Section func(context.Context, *Section) error
	// Check, if set, runs after the last section. An error is a violation.
	Check func(context.Context) error
}

// Workloads returns the built-in ones: stock, counter, read-write, semaphore
// and election.
func Workloads() []Workload {
	return []Workload{
		{Name: "stock", Initial: delivery, Section: sell},
		{Name: "counter", Section: increment},
		{Name: "read-write", Modes: []history.Mode{history.Exclusive, history.Shared, history.Shared}, Section: readOrIncrement},
		{Name: "semaphore", Modes: []history.Mode{history.Slot}, Slots: 2, Section: increment},
		{Name: "election", Modes: []history.Mode{history.Leader}, Section: lead},
	}
}

const delivery = 100_000 // units of stock

func sell(_ context.Context, s *Section) error {
	return update(s, func(stock int64) int64 {
		order := 1 + s.Rand.Int64N(3)
		if stock < order {
			stock += delivery
		}
		return stock - order
	})
}

func increment(_ context.Context, s *Section) error {
	return update(s, func(n int64) int64 { return n + 1 })
}

func update(s *Section, change func(int64) int64) error {
	value, err := readAndWork(s)
	if err != nil {
		return err
	}
	return s.Write(change(value))
}

func readAndWork(s *Section) (int64, error) {
	value, err := s.Read()
	if err != nil {
		return 0, err
	}
	return value, s.Work()
}

// readOrIncrement has readers read twice, so the checker sees a write between.
func readOrIncrement(ctx context.Context, s *Section) error {
	if s.Mode != history.Shared {
		return increment(ctx, s)
	}
	_, err := readAndWork(s)
	if err == nil {
		_, err = s.Read()
	}
	return err
}

// lead appends a few entries to a log whose length it reads only once.
func lead(_ context.Context, s *Section) error {
	length, err := s.Read()
	for entries := 1 + s.Rand.IntN(4); entries > 0 && err == nil; entries-- {
		if err = s.Work(); err == nil {
			length++
			err = s.Write(length)
		}
	}
	return err
}

func (w Workload) validate() error {
	known := []history.Mode{history.Exclusive, history.Shared, history.Slot, history.Leader}
	semaphore := slices.Contains(w.Modes, history.Slot)
	switch {
	case w.Name == "" || w.Section == nil:
		return fmt.Errorf("workload %q needs a Name and a Section", w.Name)
	case slices.ContainsFunc(w.Modes, func(mode history.Mode) bool { return !slices.Contains(known, mode) }):
		return fmt.Errorf("workload %q has the modes %v, but those known are %v", w.Name, w.Modes, known)
	case w.Slots < 0, semaphore != (w.Slots > 0), semaphore && len(w.Modes) > 1:
		return fmt.Errorf("workload %q: a semaphore has a positive number of Slots, and Slot as its only mode", w.Name)
	}
	return nil
}
