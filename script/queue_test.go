package script_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/script"
)

type waiter struct {
	script.Claim
	ticket script.Ticket
}

func newWaiter(arrival int64, client string, mode script.Mode) waiter {
	return waiter{claim(client+":1", mode), script.NewTicket(arrival, client, mode)}
}

func (w waiter) ask() script.Step { return w.Acquire(long, w.ticket) }

// wakes runs steps in one batch, so that no ticket can expire between them, and
// returns the clients that were woken.
func (n *node) wakes(steps ...script.Step) string {
	n.t.Helper()
	prefix := n.space.WakeChannel("")
	listener := redis.PubSubConn{Conn: n.dial()}
	n.check(listener.PSubscribe(prefix + "*"))
	listener.Receive()
	n.batch(steps...)
	n.do("PUBLISH", prefix, key)

	var clients []string
	for {
		message, ok := listener.Receive().(redis.Message)
		if !ok || message.Channel == prefix {
			n.check(listener.Close())
			return strings.Join(clients, " ")
		}
		equal(n.t, "message", string(message.Data), key)
		clients = append(clients, strings.TrimPrefix(message.Channel, prefix))
	}
}

func TestFreeLockGoesToTheEarliestTicket(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		// Arrival times of different lengths sort as numbers.
		early, late := newWaiter(0xf, "z", script.Exclusive), newWaiter(0x10, "a", script.Exclusive)
		n.take(ours)
		reply := n.batch(late.ask(), early.ask(), early.ask(), script.Inspect(key), ours.Release(),
			rival.Acquire(long, ""), late.ask(), early.ask(), early.Yield(early.ticket), late.ask(), script.Leave(key, early.ticket), late.ask())
		equal(t, "waiters", reply.Result(3).Lock.Waiters, 2)
		equal(t, "no ticket", reply.Result(5).Status, script.Queued)
		equal(t, "the later ticket", reply.Result(6).Status, script.Queued)
		equal(t, "the earlier ticket", reply.Result(7).Status, script.OK)
		equal(t, "the later ticket after the earlier yielded its vote", reply.Result(9).Status, script.Queued)
		equal(t, "the later ticket after the earlier left", reply.Result(11).Status, script.OK)

		n.batch(late.Release(), script.Leave(key, late.ticket))
		equal(t, "keys", n.do("DBSIZE"), any(int64(1)))
	})
}

func TestWhomEachStepWakes(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		x1, x2, x5 := newWaiter(1, "x1", script.Exclusive), newWaiter(2, "x2", script.Exclusive), newWaiter(5, "x5", script.Exclusive)
		s3, s4, s6 := newWaiter(3, "s3", script.Shared), newWaiter(4, "s4", script.Shared), newWaiter(6, "s6", script.Shared)
		hold := ours.Acquire(long, "")
		r1, r2 := claim("r1", script.Shared), claim("r2", script.Shared)
		for name, c := range map[string]struct {
			steps []script.Step
			want  string
		}{
			"a release":                   {[]script.Step{hold, x2.ask(), x1.ask(), ours.Release()}, "x1"},
			"readers up to a writer":      {[]script.Step{hold, s3.ask(), s4.ask(), x5.ask(), s6.ask(), ours.Release()}, "s3 s4"},
			"one of two readers releases": {[]script.Step{r1.Acquire(long, ""), r2.Acquire(long, ""), x1.ask(), r1.Release()}, ""},
			"leaving a held lock":         {[]script.Step{hold, x1.ask(), x2.ask(), script.Leave(key, x1.ticket)}, ""},
			"leaving a free lock":         {[]script.Step{x1.Yield(x1.ticket), x2.ask(), script.Leave(key, x1.ticket)}, "x2"},
			"yielding to an earlier":      {[]script.Step{x2.ask(), x1.ask(), x2.Yield(x2.ticket)}, "x1"},
			"yielding as the earliest":    {[]script.Step{x1.ask(), x2.ask(), x1.Yield(x1.ticket)}, ""},
			"a reader yielding":           {[]script.Step{s4.Yield(s4.ticket), s3.ask(), s3.Yield(s3.ticket), s4.ask(), s4.Yield(s4.ticket)}, ""},
			"a release after a vote":      {[]script.Step{x1.Yield(x1.ticket), x1.ask(), x2.ask(), x1.Release()}, "x2"},
			"a release with no vote":      {[]script.Step{x1.Yield(x1.ticket), x2.ask(), x1.ReleaseAndLeave(x1.ticket)}, "x2"},
			"yielding with no vote":       {[]script.Step{x1.Yield(x1.ticket), x2.Yield(x2.ticket)}, ""},
		} {
			equal(t, name, n.wakes(c.steps...), c.want)
			n.do("DEL", key, script.Reserved+":queue:"+key, script.Reserved+":alive:"+key)
		}
	})
}

func TestReaderWaitsOnlyForEarlierWriters(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		first, second, third := newWaiter(1, "a", script.Shared), newWaiter(2, "b", script.Shared), newWaiter(4, "d", script.Shared)
		writer := newWaiter(3, "c", script.Exclusive)
		reply := n.batch(first.Yield(first.ticket), writer.ask(), second.ask(), third.ask())
		equal(t, "the writer", reply.Result(1).Status, script.Queued)
		equal(t, "a reader before it", reply.Result(2).Status, script.OK)
		equal(t, "a reader after it", reply.Result(3).Status, script.Queued)
	})
}

func TestTicketExpiresUnlessRefreshed(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		dead, living := newWaiter(1, "dead", script.Exclusive), newWaiter(2, "living", script.Exclusive)
		reply := n.batch(dead.Yield(dead.ticket), living.ask())
		left := time.Duration(reply.Result(1).Value) * time.Millisecond
		equal(t, "the ticket's life", left, script.TicketLife)
		for _, part := range []string{":queue:", ":alive:"} {
			if ttl := n.ttl(script.Reserved + part + key); ttl == -time.Millisecond || ttl > left {
				t.Errorf("the TTL of %s is %v", part, ttl)
			}
		}
		n.do("HINCRBY", script.Reserved+":alive:"+key, string(dead.ticket), -left.Milliseconds())
		n.expect(script.OK, living.ask())
	})
}

func TestReleaseWorksWherePublishIsDenied(t *testing.T) {
	onRealNodes(t, func(t *testing.T, n *node) {
		n.do("ACL", "SETUSER", "default", "resetchannels")
		n.take(ours)
		equal(t, "release", n.batch(newWaiter(1, "a", script.Exclusive).ask(), ours.Release()).Result(1).Status, script.OK)
	})
}
