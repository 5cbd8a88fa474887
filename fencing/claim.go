package fencing

import "fmt"

// MaxResourceLen is the longest resource name, in bytes. Names are compared
// byte by byte in every store.
const MaxResourceLen = 1024

// noSlot stands for the slot where exclusive and shared tokens meet.
const noSlot = -1

type markKey struct {
	resource string
	slot     int
}

// marks are the highest tokens that a resource has accepted.
type marks struct{ exclusive, shared Token }

func (m marks) highest() Token { return max(m.exclusive, m.shared) }

// A claim is a token of any kind, presented for a resource.
type claim struct {
	markKey
	token   Token
	shared  bool
	invalid error // why the token is no token, if so
}

func (t Token) claimOn(resource string) claim {
	return claim{markKey: markKey{resource, noSlot}, token: t, invalid: t.validate()}
}

func (t SharedToken) claimOn(resource string) claim {
	c := Token(t).claimOn(resource)
	c.shared = true
	return c
}

func (t SlotToken) claimOn(resource string) claim {
	return claim{markKey: markKey{resource, t.Slot}, token: t.Token, invalid: t.validate()}
}

func (c claim) validate() error {
	if c.resource == "" || len(c.resource) > MaxResourceLen {
		return fmt.Errorf("%w: it has %d bytes, not 1 to %d", ErrInvalidResource, len(c.resource), MaxResourceLen)
	}
	return c.invalid
}

// raise is the rule of every guard: it returns the marks after c's access, or
// refuses it. Reads raise a mark too, or an old holder could write between
// its successor's read and write.
func (c claim) raise(m marks) (marks, error) {
	conflicting, raised := m.highest(), marks{exclusive: c.token, shared: m.shared}
	if c.shared {
		conflicting, raised = m.exclusive, marks{exclusive: m.exclusive, shared: max(m.shared, c.token)}
	}
	if c.token < conflicting {
		return m, c.stale(conflicting)
	}
	return raised, nil
}

func (c claim) stale(mark Token) error {
	return &StaleError{Resource: c.resource, Token: c.token, Mark: mark}
}
