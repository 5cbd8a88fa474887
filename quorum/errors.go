package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The kinds of failure, for errors.Is. A wait that the caller's context ended
// matches that context's error, and also the last obstacle: ErrHeld or ErrNoQuorum.
var (
	// ErrHeld means that a majority answered, and someone else holds the lock
	// or has waited longer.
	ErrHeld = errors.New("the lock is held")
	// ErrNoQuorum means that no majority of nodes is reachable and serving.
	ErrNoQuorum = errors.New("too few nodes are serving")
	// ErrLost means that a lease ended before its holder released it.
	ErrLost = errors.New("the lease is lost")
	// ErrConfig means bad input, or a deployment that is not safe to use.
	// Trying again does not help.
	ErrConfig = errors.New("bad configuration")
	// ErrReleased is the state of a lease that was released or exported.
	ErrReleased = errors.New("the lease was released")
	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("the client is closed")
)

// Error is a failed operation. errors.Is sees through it to Err, but not to the
// nodes' causes, so a node's timeout is never taken for the caller's deadline.
type Error struct {
	Op    string
	Name  string // of the lock, if any
	Err   error
	Nodes []NodeError
}

// NodeError is why one node did not agree.
type NodeError struct {
	Node string // its address, without credentials
	Err  error
}

func (e *Error) Error() string {
	text := "quorumlock: " + e.Op
	if e.Name != "" {
		text += " " + strconv.Quote(e.Name)
	}
	text += ": " + e.Err.Error()

	var causes []string
	nodes := map[string][]string{}
	for _, n := range e.Nodes {
		cause := n.Err.Error()
		if !slices.Contains(causes, cause) {
			causes = append(causes, cause)
		}
		nodes[cause] = append(nodes[cause], n.Node)
	}
	for _, cause := range causes {
		text += " [" + strings.Join(nodes[cause], ", ") + ": " + cause + "]"
	}
	return text
}

func (e *Error) Unwrap() error { return e.Err }

func configError(op, name, format string, args ...any) *Error {
	return &Error{Op: op, Name: name, Err: fmt.Errorf("%w: %s", ErrConfig, fmt.Sprintf(format, args...))}
}

// interrupted is the error of a call whose context ended. The obstacle, if
// there was one, is what it was waiting on.
func interrupted(ctx context.Context, op, name string, obstacle *Error) *Error {
	err := &Error{Op: op, Name: name, Err: ctx.Err()}
	if cause := context.Cause(ctx); !errors.Is(err.Err, cause) {
		err.Err = fmt.Errorf("%w (%w)", err.Err, cause)
	}
	if obstacle != nil {
		err.Err, err.Nodes = fmt.Errorf("%w while %w", err.Err, obstacle.Err), obstacle.Nodes
	}
	return err
}
