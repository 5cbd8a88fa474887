// Package tally counts the nodes' answers to one request.
package tally

// Ballot is what one node's answer counts as.
type Ballot uint8

// A Void ballot is a node that failed, does not serve or changed its gen.
const (
	Pending Ballot = iota
	Yes
	No
	Void
)

// Outcome is what the ballots so far decide.
type Outcome uint8

// Refused means that a majority answered but too few said yes; NoQuorum, that
// no majority answered at all.
const (
	Undecided Outcome = iota
	Won
	Refused
	NoQuorum
)

// Majority is the size of a quorum among n nodes.
func Majority(n int) int { return n/2 + 1 }

// Blocking is the size of the smallest set that meets every quorum.
func Blocking(n int) int { return n - Majority(n) + 1 }

// Tally is the count among N nodes.
type Tally struct{ N, Yes, No, Void int }

// Add counts one node's ballot.
func (t *Tally) Add(b Ballot) {
	switch b {
	case Yes:
		t.Yes++
	case No:
		t.No++
	case Void:
		t.Void++
	}
}

// Pending is how many nodes have yet to answer.
func (t Tally) Pending() int { return t.N - t.Yes - t.No - t.Void }

// Heard reports whether a majority has said yes or no.
func (t Tally) Heard() bool { return t.Yes+t.No >= Majority(t.N) }

// Blocked reports whether the noes alone rule out a majority.
func (t Tally) Blocked() bool { return t.No >= Blocking(t.N) }

// Outcome decides as soon as no pending answer can change the result.
func (t Tally) Outcome() Outcome {
	q := Majority(t.N)
	switch {
	case t.Yes >= q:
		return Won
	case t.Yes+t.Pending() >= q:
		return Undecided
	case t.Heard():
		return Refused
	case t.N-t.Void >= q:
		return Undecided
	}
	return NoQuorum
}

// Token chooses a token from a majority's votes among n nodes. If a majority
// cast the same vote it is final, since no node casts a vote twice. Otherwise
// it is the largest, and a majority must confirm it.
func Token(votes []int64, n int) (token int64, final bool) {
	for _, vote := range votes {
		equal := 0
		for _, other := range votes {
			if other == vote {
				equal++
			}
		}
		if equal >= Majority(n) {
			return vote, true
		}
		token = max(token, vote)
	}
	return token, false
}
