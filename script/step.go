package script

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"time"
)

// Counters is how many token counters a node keeps, however many names are
// used. It and the hash in NewClaim are part of the stored format.
const Counters = 4096

// Mode says whom a holder excludes.
type Mode string

// Only Shared with Shared, and different slots of one size, do not conflict.
const (
	Exclusive Mode = "x"
	Shared    Mode = "s"
)

// SlotMode is the mode of one slot, from 0, of a semaphore.
func SlotMode(slot, size int) Mode { return Mode(strconv.Itoa(slot) + "/" + strconv.Itoa(size)) }

// Slot undoes SlotMode. The size is 0 for any other mode.
func (m Mode) Slot() (slot, size int) {
	before, after, found := strings.Cut(string(m), "/")
	if found {
		slot, _ = strconv.Atoi(before)
		size, _ = strconv.Atoi(after)
	}
	return slot, size
}

// Ticket is a waiter's place in the queue, which sorts alike on every node.
// The zero Ticket comes after all others and does not join the queue.
type Ticket string

// NewTicket returns the ticket of a call that arrived at a Unix time in
// microseconds. A client uses each time once.
func NewTicket(arrival int64, client string, mode Mode) Ticket {
	return Ticket(fmt.Sprintf("%016x:%s:%s", arrival, client, mode))
}

// Step is one operation of the lock script. It may be sent to many nodes.
type Step struct {
	letter byte
	claim  *claim
	ttl    time.Duration
	token  int64
	depth  int
	text   string // a ticket, or whom a renewal takes over from
}

// Claim is one owner's relation to one lock, from which its steps are made.
type Claim struct{ *claim }

type claim struct {
	key, owner any // strings, boxed once for all nodes and steps
	counter    int
	mode       Mode
	info       string
}

// NewClaim returns the claim of an owner, which must be new for each attempt.
// Info is free text for those who inspect the lock.
func NewClaim(key, owner string, mode Mode, info string) Claim {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(key))
	return Claim{&claim{key: key, owner: owner, counter: int(hash.Sum32() % Counters), mode: mode, info: info}}
}

// Owner returns the owner given to NewClaim.
func (c Claim) Owner() string { return c.owner.(string) }

// Counter returns which of the Counters the lock's tokens come from.
func (c Claim) Counter() int { return c.counter }

// Acquire takes the lock and votes for a token. Sent again, it repeats its vote.
// A refusal queues the ticket, and an exclusive vote takes it out.
func (c Claim) Acquire(ttl time.Duration, ticket Ticket) Step {
	if ticket == "" {
		return Step{letter: 'a', claim: c.claim, ttl: ttl}
	}
	return Step{letter: 'w', claim: c.claim, ttl: ttl, text: string(ticket)}
}

// Confirm raises the counter to token, and succeeds if the owner holds the
// lock with a vote no larger.
func (c Claim) Confirm(token int64) Step { return Step{letter: 'c', claim: c.claim, token: token} }

// Raise only raises the counter to token. Its status is Missing.
func (c Claim) Raise(token int64) Step { return Step{letter: 'u', claim: c.claim, token: token} }

// Renew records the depth and lets the expiry grow, if the owner holds the lock.
func (c Claim) Renew(token int64, ttl time.Duration, depth int) Step {
	return c.renew(token, ttl, depth, "")
}

// Plant is Renew that also stores the owner, with no vote, where it is missing
// and nobody conflicts.
func (c Claim) Plant(token int64, ttl time.Duration, depth int) Step {
	return c.renew(token, ttl, depth, "+")
}

// Adopt is Renew that first takes the place of another owner, if that owner's
// entry is the very one that a renewal saw. Stamps are by the node's gen then.
func (c Claim) Adopt(token int64, ttl time.Duration, from string, stamps map[string]int64) Step {
	for gen, stamp := range stamps {
		from += " " + gen + "@" + strconv.FormatInt(stamp, 10)
	}
	return c.renew(token, ttl, 1, from)
}

func (c Claim) renew(token int64, ttl time.Duration, depth int, from string) Step {
	return Step{letter: 'n', claim: c.claim, ttl: ttl, token: token, depth: depth, text: from}
}

// Release removes the owner, whatever its depth, and wakes whoever is next.
func (c Claim) Release() Step { return Step{letter: 'r', claim: c.claim} }

// ReleaseAndLeave is Release for an owner that waited, whose ticket is still
// queued on the nodes that did not vote for it.
func (c Claim) ReleaseAndLeave(ticket Ticket) Step {
	return Step{letter: 'x', claim: c.claim, text: string(ticket)}
}

// Yield undoes a failed attempt of a caller that goes on waiting.
func (c Claim) Yield(ticket Ticket) Step {
	return Step{letter: 'y', claim: c.claim, text: string(ticket)}
}

// Leave takes a ticket out of the queue and wakes whoever is next.
func Leave(key string, ticket Ticket) Step {
	return Step{letter: 'l', claim: &claim{key: key}, text: string(ticket)}
}

// Inspect reads a lock's holders and counts its waiters.
func Inspect(key string) Step { return Step{letter: 'i', claim: &claim{key: key}} }

// Batch returns the command that runs the steps in one script call, with its
// arguments appended to buffer. Cached says that the node has the script.
func (s Space) Batch(buffer []any, cached bool, number int64, steps []Step) (command string, args []any) {
	command, args = s.call(lockScript, cached, buffer)
	args = append(args, number)
	var terms *Step
	for i := range steps {
		step := &steps[i]
		if step.hasTerms() && (terms == nil || !step.sameTerms(terms)) {
			terms, args = step, append(args, "t", milliseconds(step.ttl), string(step.claim.mode), step.claim.info)
		}
		args = step.appendTo(args)
	}
	return command, args
}

func (s *Step) hasTerms() bool { return s.letter == 'a' || s.letter == 'w' || s.letter == 'n' }

func (s *Step) sameTerms(other *Step) bool {
	return s.ttl == other.ttl && s.claim.mode == other.claim.mode && s.claim.info == other.claim.info
}

func (s *Step) appendTo(args []any) []any {
	switch c := s.claim; s.letter {
	case 'a':
		return append(args, "a", c.key, c.owner, c.counter)
	case 'w':
		return append(args, "w", c.key, c.owner, c.counter, s.text)
	case 'c':
		return append(args, "c", c.key, c.owner, c.counter, s.token)
	case 'u':
		return append(args, "u", c.counter, s.token)
	case 'n':
		return append(args, "n", c.key, c.owner, s.token, s.depth, s.text)
	case 'r':
		return append(args, "r", c.key, c.owner)
	case 'x':
		return append(args, "x", c.key, c.owner, s.text)
	case 'y':
		return append(args, "y", c.key, c.owner, s.text)
	case 'l':
		return append(args, "l", c.key, s.text)
	default:
		return append(args, "i", c.key)
	}
}
