package quorum

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/pace"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

const opInspect = "inspect"

var errUndecided = fmt.Errorf("%w and agree, so the lock's state is unknown", ErrNoQuorum)

// LockInfo is what a majority of nodes said of a lock a moment ago. It is for
// people and dashboards; only a lease makes it safe to act.
type LockInfo struct {
	Holders []Holder // by token; none if the lock is free
	Foreign bool     // another library's key, or plain data, has the name
	Waiters int      // clients queued; each may stand for many goroutines
}

// Holder is one holder of a lock.
type Holder struct {
	Host      string
	PID       int
	Label     string
	Token     fencing.Token // 0 if the reachable nodes do not agree on it yet
	Depth     int
	Remaining time.Duration // until a majority no longer has it
	Shared    bool
	Slot      int // of a semaphore, which has Slots > 0
	Slots     int

	owner string
}

// reading is the rules of a round that only looks: the answers of all serving
// nodes, whatever their gen.
var reading = &rules{
	ballot: func(_ *roster.Member, a link.Answer) (tally.Ballot, error) {
		if a.Gen == "" || a.Status == script.Failed {
			return tally.Void, cmp.Or(a.Err, errNotServing)
		}
		return tally.Yes, nil
	},
	enough: voting.enough,
}

// Inspect describes a lock. If the nodes that answer cannot tell whether it is
// held, it fails with ErrNoQuorum and never calls it free.
func (c *Client) Inspect(ctx context.Context, name string) (LockInfo, error) {
	key, err := c.key(opInspect, name)
	if err != nil {
		return LockInfo{}, err
	}
	if err := c.enter(opInspect, name); err != nil {
		return LockInfo{}, err
	}
	defer c.calls.Done()

	// A lock that is changing hands looks undecided for a moment.
	const tries = 4
	backoff := pace.Backoff{First: 2 * time.Millisecond, Limit: stragglerGrace}
	for try := 1; ; try++ {
		v := c.readyView(ctx)
		if !v.Ready() {
			return LockInfo{}, c.gaveUp(ctx, opInspect, name, v.obstacle(opInspect, name))
		}
		var (
			info  LockInfo
			known bool
		)
		r := c.askEveryNode(ctx, v, script.Inspect(key), func(answers []answer) bool {
			info, known = summarize(answers)
			return known && !slices.ContainsFunc(info.Holders, func(h Holder) bool { return h.Token == 0 })
		})
		if known {
			return info, nil
		}
		obstacle := c.unlessCutShort(ctx, r.failure(opInspect, name, errUndecided))
		if try == tries || !c.sleep(ctx, nil, backoff.Next()) {
			return LockInfo{}, c.gaveUp(ctx, opInspect, name, obstacle)
		}
	}
}

// askEveryNode runs a step and waits until the answers suffice or all are in.
func (c *Client) askEveryNode(ctx context.Context, v *view, step script.Step, suffice func([]answer) bool) *round {
	r := c.newRound(v, reading)
	answered := make(chan struct{}, len(c.links))
	r.react = func(int, tally.Ballot, tally.Tally) { answered <- struct{}{} }
	r.askAll(step)
	ctx, cancel := context.WithTimeout(ctx, c.nodeTimeout)
	defer cancel()
	for range c.links {
		select {
		case <-answered:
		case <-ctx.Done():
			return r
		}
		if suffice(r.snapshot()) {
			break
		}
	}
	return r
}

// summarize reports the owners that a majority has. The state is known if no
// other owner could have one, counting the nodes that did not answer.
func summarize(answers []answer) (info LockInfo, known bool) {
	q := tally.Majority(len(answers))
	records := map[string][]script.Holder{}
	silent, foreign := 0, 0
	var waiters []int
	for _, a := range answers {
		switch {
		case a.ballot != tally.Yes:
			silent++
		case a.Lock == nil:
			foreign++
		default:
			waiters = append(waiters, a.Lock.Waiters)
			for _, h := range a.Lock.Holders {
				records[h.Owner] = append(records[h.Owner], h)
			}
		}
	}
	// A holder's own ticket can stay on the minority that did not vote for it.
	if slices.Sort(waiters); len(waiters) >= q {
		info.Waiters = waiters[len(waiters)-q]
	}
	info.Foreign = foreign >= q
	known = silent < tally.Blocking(len(answers)) && (info.Foreign || foreign+silent < q)
	for _, onNodes := range records {
		if len(onNodes) >= q {
			info.Holders = append(info.Holders, describe(onNodes, len(answers)))
		} else if len(onNodes)+silent >= q {
			known = false
		}
	}
	slices.SortFunc(info.Holders, func(a, b Holder) int { return cmp.Compare(a.Token, b.Token) })
	return info, known
}

func describe(onNodes []script.Holder, n int) Holder {
	slices.SortFunc(onNodes, func(a, b script.Holder) int { return cmp.Compare(b.Left, a.Left) })
	record := onNodes[tally.Majority(n)-1]
	h := Holder{Remaining: record.Left, Shared: record.Mode == script.Shared, owner: record.Owner}
	h.Slot, h.Slots = record.Mode.Slot()
	pid, rest, _ := strings.Cut(record.Info, " ")
	h.PID, _ = strconv.Atoi(pid)
	h.Host, h.Label, _ = strings.Cut(rest, " ")

	var votes, depths []int64
	for _, r := range onNodes {
		votes, depths = append(votes, r.Vote), append(depths, int64(r.Depth))
	}
	if token, final := tally.Token(votes, n); final {
		h.Token = fencing.Token(token)
	}
	depth, _ := tally.Token(depths, n)
	h.Depth = int(depth)
	return h
}

// ForceRelease frees a lock if it is held with this token, and otherwise fails
// with ErrLost. The holder finds out only at its next renewal, so until then
// two holders may run and only a guard keeps them apart.
func (c *Client) ForceRelease(ctx context.Context, name string, token fencing.Token) error {
	const op = "force release"
	if token <= 0 {
		return configError(op, name, "the token is %d and must be positive", token)
	}
	info, err := c.Inspect(ctx, name)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(info.Holders, func(h Holder) bool { return h.Token == token })
	if at < 0 {
		err := errUndecided
		if !slices.ContainsFunc(info.Holders, func(h Holder) bool { return h.Token == 0 }) {
			err = fmt.Errorf("%w: nobody holds the lock with token %d", ErrLost, token)
		}
		return &Error{Op: op, Name: name, Err: err}
	}
	claim := script.NewClaim(c.prefix+name, info.Holders[at].owner, script.Exclusive, "")
	// As clean-up, it still reaches the nodes that are not waited for.
	release := link.Request{Step: claim.Release(), KeepUntil: time.Now().Add(info.Holders[at].Remaining)}
	r := c.newRound(c.view(), reading)
	for node := range c.links {
		r.send(node, release)
	}
	if r.await(ctx, c.nodeTimeout).Outcome() != tally.Won {
		return c.gaveUp(ctx, op, name, c.unlessCutShort(ctx, r.failure(op, name, ErrNoQuorum)))
	}
	return nil
}
