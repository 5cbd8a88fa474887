package chaos

import (
	"context"
	"net"
	"time"

	"github.com/quorumlock/quorumlock/chaos/history"
	"github.com/quorumlock/quorumlock/fencing"
)

// Subject is a lock library under test.
type Subject interface {
	Name() string
	// Prepare runs once on the new cluster, before any Connect.
	Prepare(context.Context, Process) error
	// Connect makes the lock client of one process.
	Connect(Process) (Locker, error)
}

// Process is what one client process has to work with. Faults reach a subject
// only if it dials with Dial and judges its leases by Now.
type Process struct {
	Addrs []string
	Dial  func(ctx context.Context, network, address string) (net.Conn, error)
	Now   func() time.Time // blocks while the process is paused
	TTL   time.Duration
}

// Locker takes locks for many goroutines.
type Locker interface {
	// Acquire waits for the lock until ctx ends. A lock that lacks the
	// request's mode may take the name exclusively instead.
	Acquire(ctx context.Context, request Request) (Lease, error)
	Close() error
}

// Request asks for a lock.
type Request struct {
	Lock  string
	Mode  history.Mode
	Slots int // the size of the semaphore, in Slot mode
}

// Lease is a granted lock, which the subject renews until it is released.
type Lease struct {
	Token fencing.Token // zero if the lock has none; the store is then unguarded
	Slot  int
	// Valid reports whether the lock still promises exclusion.
	Valid   func() bool
	Release func(context.Context) error
}
