package script_test

import (
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/script"
)

func (n *node) isOut() {
	n.t.Helper()
	keys := n.do("DBSIZE")
	reply := n.batch(script.NewClaim("fresh", "owner", script.Exclusive, "").Acquire(long, ""))
	equal(n.t, "standing", reply.Standing, script.Out)
	equal(n.t, "status", reply.Result(0).Status, script.NotServing)
	equal(n.t, "keys", n.do("DBSIZE"), keys)
}

func TestLostNodeRefusesEveryStepButMark(t *testing.T) {
	onBlankNodes(t, func(t *testing.T, n *node) {
		for _, step := range []script.NodeStep{
			script.Probe(), script.Read(), script.Fence(), script.Raise(5), script.Unblind(""), script.Admit(script.Admission{ID: "a"}),
			script.Retire("", `["b"]`), script.Pledge("", []string{"heir"}),
		} {
			report := n.report(step)
			equal(t, "lost", report.Lost && !report.Admitted, true)
			equal(t, "format", report.Format, script.Format)
		}
		equal(t, "keys", n.do("DBSIZE"), any(int64(0)))
		n.isOut()

		marked := n.report(script.Mark())
		equal(t, "marked", !marked.Lost && !marked.Admitted && marked.Gen != "", true)
		equal(t, "gen after a second mark", n.report(script.Mark()).Gen, marked.Gen)
		equal(t, "gen after a fence", n.report(script.Fence()).Gen, marked.Gen)
		about(t, "clock", time.Duration(marked.Time)*time.Microsecond, time.Duration(time.Now().UnixNano()))
		n.isOut()
	})
}

func TestAdmitIsACompareAndSet(t *testing.T) {
	onBlankNodes(t, func(t *testing.T, n *node) {
		stale := n.report(script.Mark()).Gen
		n.do("FLUSHALL")
		a := script.Admission{Gen: stale, ID: "a 'b'", Members: `["a 'b'"]`, Floor: seeded, Seed: "{}", Counters: map[string]int64{}}
		for counter := range script.Counters {
			a.Counters[strconv.Itoa(counter)] = largest - int64(counter)
		}
		gen := n.report(script.Mark()).Gen
		equal(t, "admitted with an earlier gen", n.report(script.Admit(a)).Admitted, false)

		a.Gen = gen
		n.report(script.Admit(a))
		report := n.report(script.Read())
		equal(t, "identity", [4]string{report.Gen, report.ID, report.Members, report.Seed}, [4]string{gen, a.ID, a.Members, a.Seed})
		equal(t, "floor", report.Floor, seeded)
		equal(t, "same counters", maps.Equal(report.Counters, a.Counters), true)
		equal(t, "id after a second admit", n.report(script.Admit(script.Admission{Gen: gen, ID: "other"})).ID, a.ID)
	})
}

func TestFenceChangesTheGenAndReportsCounters(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		vote := n.take(ours)
		report := n.report(script.Fence())
		equal(t, "gen changed", report.Gen != n.gen, true)
		equal(t, "highest", report.Highest(), vote)
		about(t, "horizon", report.Horizon, long)
		equal(t, "gen in replies", n.batch(ours.Release()).Gen, report.Gen)
		equal(t, "gen changed again", n.report(script.Fence()).Gen != report.Gen, true)
	})
}

func TestCoolingNodeCastsNoVoteButKeepsPlants(t *testing.T) {
	onBlankNodes(t, func(t *testing.T, n *node) {
		n.admit(script.Admission{Wait: long})
		reply := n.batch(ours.Acquire(long, ""), ours.Confirm(5), ours.Plant(5, long, 1))
		equal(t, "standing", reply.Standing, script.Cooling)
		equal(t, "acquire", reply.Result(0).Status, script.NotServing)
		equal(t, "confirm", reply.Result(1).Status, script.NotServing)
		equal(t, "plant", reply.Result(2).Status, script.OK)
		about(t, "a cooldown that is no guess, after Unblind", n.report(script.Unblind(n.gen)).Cooldown, long)
	})
}

func TestCooldownEnds(t *testing.T) {
	onBlankNodes(t, func(t *testing.T, n *node) {
		n.admit(script.Admission{Wait: brief}).wait()
		equal(t, "vote", n.take(ours), 1)
	})
}

func TestUnblindEndsABlindWaitOfThatGen(t *testing.T) {
	onBlankNodes(t, func(t *testing.T, n *node) {
		n.admit(script.Admission{Wait: long, Blind: true})
		equal(t, "blind after another gen's Unblind", n.report(script.Unblind("other")).Blind, true)
		equal(t, "cooldown", n.report(script.Unblind(n.gen)).Cooldown, 0)
		n.take(ours)
	})
}

func TestRaiseLiftsEveryCounterAndLowersNone(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		n.take(ours)
		n.report(script.Raise(largest - 1))
		equal(t, "floor", n.report(script.Raise(5)).Floor, largest-1)
		n.expect(script.OK, ours.Release())
		equal(t, "vote of a used counter", n.take(rival), largest)
		equal(t, "vote of a new counter", n.take(script.NewClaim("other", "rival", script.Exclusive, "")), largest)
	})
}

func TestRetiredNodeJoinsOnlyItsSuccessor(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		vote := n.take(ours)
		report := n.report(script.Retire(n.gen, `["b"]`))
		equal(t, "highest", report.Highest(), vote)
		equal(t, "gen after retiring again", n.report(script.Retire(n.gen, `["b"]`)).Gen, report.Gen)
		equal(t, "after a rival's late retire", n.report(script.Retire(n.gen, `["c"]`)).Retired, `["b"]`)
		equal(t, "retired", n.report(script.Admit(script.Admission{Gen: report.Gen, Members: `["c"]`})).Retired, `["b"]`)
		n.isOut()

		equal(t, "members", n.report(script.Admit(script.Admission{Gen: report.Gen, ID: "b", Members: `["b"]`})).Members, `["b"]`)
		n.expect(script.OK, ours.Release())
		equal(t, "next vote", n.take(rival), vote+1)
	})
}

func TestFirstPledgeOfARetirementStands(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		equal(t, "heirs before it retires", n.report(script.Pledge(n.gen, []string{"early"})).Heirs, "")
		gen := n.report(script.Retire(n.gen, `["b"]`)).Gen
		equal(t, "heirs with an earlier gen", n.report(script.Pledge(n.gen, []string{"late"})).Heirs, "")
		n.report(script.Pledge(gen, []string{"x", "y"}))
		equal(t, "heirs after a second pledge", n.report(script.Pledge(gen, []string{"z"})).Heirs, "x y")

		report := n.report(script.Retire(gen, `["c"]`))
		equal(t, "state for another successor", report.Admitted || report.Heirs != "", false)
	})
}

func TestResetKeepsOnlyTheCounters(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		vote := n.take(ours)
		report := n.report(script.Reset())
		equal(t, "unadmitted with a new gen", !report.Admitted && report.Gen != n.gen, true)
		equal(t, "horizon", report.Horizon, 0)
		equal(t, "highest", n.report(script.Read()).Highest(), vote)
		n.isOut()
	})
}

func TestStateFromAnotherHistoryIsLostButItsCountersStay(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		vote := n.take(ours)
		n.do("HSET", n.space.MetaKey(), "repl", "an earlier server's")
		equal(t, "lost", n.report(script.Fence()).Lost, true)
		n.isOut()
		equal(t, "a new gen", n.report(script.Mark()).Gen != n.gen, true)
		equal(t, "highest", n.report(script.Read()).Highest(), vote)
	})
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		n.do("HSET", n.space.MetaKey(), "format", script.Format+1)
		report := n.report(script.Reset())
		equal(t, "format", report.Format, script.Format+1)
		equal(t, "gen", report.Gen, n.gen)
		n.isOut()
	})
}

func TestReportShowsEvictionAndMissingPermissions(t *testing.T) {
	onRealNodes(t, func(t *testing.T, n *node) {
		n.do("CONFIG", "SET", "maxmemory", 1<<30, "maxmemory-policy", "volatile-lru")
		report := n.report(script.Probe())
		equal(t, "memory", report.MaxMemory+" "+report.Policy, "1073741824 volatile-lru")
		equal(t, "length of the run id", len(report.RunID), 40)

		n.do("ACL", "SETUSER", "default", "-info", "-zadd")
		equal(t, "denied", n.report(script.Probe()).Denied, "+info +zadd")
		command, args := n.space.Batch(nil, false, 1, []script.Step{ours.Acquire(long, "")})
		if reply, err := n.conn.Do(command, args...); err == nil {
			t.Errorf("a node that cannot tell its history replied %q", reply)
		}
	})
}
