package quorum

import (
	"errors"
	"fmt"

	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

// answer is what one node said in a round, and what that counts as.
type answer struct {
	script.Result
	report *script.Report
	ballot tally.Ballot
}

// rules say how one kind of round counts answers, and when it has enough.
type rules struct {
	ballot func(frozen *roster.Member, a link.Answer) (tally.Ballot, error)
	enough func(tally.Tally) bool
}

var (
	errNoReply    = errors.New("no reply yet")
	errGenChanged = errors.New("it took part in a recovery meanwhile")
	errNotServing = errors.New("it lost its state or is cooling")
)

// voting is the rules of the rounds that grant or prolong a lease.
var voting = &rules{
	ballot: func(frozen *roster.Member, a link.Answer) (tally.Ballot, error) {
		switch {
		case a.Status == script.Failed:
			return tally.Void, a.Err
		case a.Gen == "":
			return tally.Void, errNotServing
		case !frozen.Admitted() || a.Gen != frozen.Report.Gen:
			// Another node may have been restored from this one before the
			// request arrived, and so have forgotten its own answer to it.
			return tally.Void, errGenChanged
		case a.Status == script.OK:
			return tally.Yes, nil
		}
		return tally.No, nil
	},
	enough: func(t tally.Tally) bool { return t.Outcome() != tally.Undecided },
}

var refusals = map[script.Status]error{
	script.Missing:   errors.New("it does not have the lease"),
	script.Busy:      errors.New("held by another owner"),
	script.Queued:    errors.New("an earlier waiter comes first"),
	script.Foreign:   errors.New("held by another library"),
	script.SlotTaken: errors.New("the slot is taken"),
	script.UserData:  errors.New("the key has no TTL, so it is data and not a lock; choose another name or a prefix"),
}

func (a *answer) pending() bool { return a.ballot == tally.Pending }
func (a *answer) refused() bool { return a.ballot == tally.No }
func (a *answer) missing() bool { return a.Status == script.Missing }

func (a *answer) denied() bool {
	_, denied := errors.AsType[endpoint.Refusal](a.Err)
	return denied
}

func (a *answer) cause() error {
	switch {
	case a.ballot == tally.Pending:
		return errNoReply
	case a.Err != nil:
		return a.Err
	case a.Status == script.WrongSize:
		return fmt.Errorf("the semaphore is in use with size %d; give every client the same size", a.Value)
	}
	return refusals[a.Status]
}
