package script_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/script"
)

func TestAcquireVotesOnceAndSetsTheExpiry(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		reply := n.batch(ours.Acquire(long, ""))
		equal(t, "standing", reply.Standing, script.Serving)
		equal(t, "gen", reply.Gen, n.gen)
		equal(t, "result", reply.Result(0), script.Result{Status: script.OK, Value: seeded + 1})
		about(t, "TTL", n.ttl(key), long)
		about(t, "horizon", n.report(script.Probe()).Horizon, long)
		equal(t, "the vote when sent again", n.take(ours), seeded+1)

		about(t, "the rival's wait", time.Duration(n.expect(script.Busy, rival.Acquire(long, "")))*time.Millisecond, long)
		n.expect(script.Missing, rival.Release())
		n.expect(script.OK, ours.Release())
		n.expect(script.Missing, ours.Release())
		equal(t, "keys", n.do("DBSIZE"), any(int64(1)))
		equal(t, "the next vote", n.take(rival), seeded+2)
	})
}

func TestTokensStayExactThroughEveryStep(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		for _, start := range []int64{seeded + 100, largest - 4} {
			n.expect(script.Missing, ours.Raise(start))
			n.expect(script.Missing, ours.Raise(start-1))
			equal(t, "vote", n.take(ours), start+1)
			equal(t, "stored vote", n.holder(key).Vote, start+1)
			n.expect(script.OK, ours.Confirm(start+3))
			equal(t, "confirmed token", n.holder(key).Vote, start+3)
			n.expect(script.OK, ours.Renew(start+3, long, 1))
			equal(t, "renewed token", n.holder(key).Vote, start+3)
			n.expect(script.OK, ours.Release())

			equal(t, "next vote", n.take(rival), start+4)
			equal(t, "highest counter", n.report(script.Read()).Highest(), start+4)
			n.expect(script.OK, rival.Release())
		}
	})
}

func TestConfirmNeedsTheOwnerWithAVoteNoLarger(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		vote := n.take(ours)
		n.expect(script.Missing, ours.Confirm(vote-1))
		n.expect(script.OK, ours.Confirm(vote))
		about(t, "time left", n.holder(key).Left, long)
		n.expect(script.Missing, rival.Confirm(vote+10))
		equal(t, "the counter after a refusal", n.report(script.Read()).Highest(), vote+10)
	})
}

func TestRenewIsForTheOwnerAndNeverShortens(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		n.expect(script.Missing, ours.Renew(seeded, long, 1))
		equal(t, "keys after renewing nothing", n.do("EXISTS", key), any(int64(0)))
		vote := n.take(ours)
		n.expect(script.Missing, rival.Renew(vote, 3*long, 1))

		stamp := n.expect(script.OK, ours.Renew(vote, 2*long, 3))
		equal(t, "the stamp later", n.expect(script.OK, ours.Renew(vote, 0, 2)), stamp)
		equal(t, "depth", n.holder(key).Depth, 2)
		about(t, "time left", n.holder(key).Left, 2*long)
		about(t, "TTL", n.ttl(key), 2*long)
		about(t, "horizon", n.report(script.Probe()).Horizon, 2*long)
		n.expect(script.OK, ours.Release())
		equal(t, "holders after one release", len(n.inspect(key).Holders), 0)
	})
}

func TestExpiredOwnerIsNotRenewed(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		vote := n.expect(script.OK, ours.Acquire(brief, ""))
		n.wait()
		n.expect(script.Missing, ours.Renew(vote, long, 1))
		n.expect(script.Missing, ours.Confirm(vote))
		n.take(rival)
		equal(t, "owner", n.holder(key).Owner, "rival")
	})
}

func TestPlantCastsNoVoteAndYieldsToAHolder(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		n.expect(script.OK, ours.Plant(seeded-5, long, 2))
		equal(t, "token", n.holder(key).Vote, seeded-5)
		about(t, "TTL", n.ttl(key), long)
		report := n.report(script.Read())
		equal(t, "counters", len(report.Counters), 0)
		about(t, "horizon", report.Horizon, long)
		n.expect(script.Missing, rival.Plant(seeded, long, 1))
		equal(t, "owner", n.holder(key).Owner, "ours")
	})
}

func TestAdoptNeedsTheVeryEntryThatWasExported(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		vote := n.take(ours)
		stamp := n.expect(script.OK, ours.Renew(vote, long, 1))
		adopt := func(by script.Claim, gen string, stamp int64) script.Step {
			return by.Adopt(vote, long, "ours", map[string]int64{gen: stamp, "0123abcd:0": stamp + 1})
		}
		n.expect(script.Missing, adopt(rival, n.gen, stamp-1))
		n.expect(script.Missing, adopt(rival, "fedc:0", stamp))

		n.report(script.Fence())
		n.expect(script.OK, adopt(rival, n.gen, stamp))
		n.expect(script.OK, adopt(rival, n.gen, stamp))
		n.expect(script.Missing, adopt(claim("third", script.Exclusive), n.gen, stamp))
		equal(t, "owner", n.holder(key).Owner, "rival")

		n.expect(script.OK, rival.Release())
		n.wait()
		n.expect(script.OK, ours.Plant(vote, long, 1))
		n.expect(script.Missing, adopt(rival, n.gen, stamp))
	})
}

func TestWhichModesConflict(t *testing.T) {
	onServingNodes(t, func(_ *testing.T, n *node) {
		modes := []script.Mode{script.Exclusive, script.Shared, script.SlotMode(0, 2), script.SlotMode(1, 2), script.SlotMode(0, 1)}
		ok, busy, taken, size := script.OK, script.Busy, script.SlotTaken, script.WrongSize
		for held, statuses := range [][]script.Status{
			{busy, busy, busy, busy, busy},
			{busy, ok, busy, busy, busy},
			{busy, busy, taken, ok, size},
			{busy, busy, ok, taken, size},
			{busy, busy, size, size, busy},
		} {
			n.take(claim("first", modes[held]))
			for wanted, status := range statuses {
				second := claim("second", modes[wanted])
				n.expect(status, second.Acquire(long, ""))
				n.batch(second.Release())
			}
			n.do("DEL", key)
		}
	})
}

func TestTakenSlotNamesAFreeOne(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		n.take(claim("a", script.SlotMode(2, 3)))
		n.take(claim("b", script.SlotMode(0, 3)))
		equal(t, "free slot", n.expect(script.SlotTaken, claim("c", script.SlotMode(2, 3)).Acquire(long, "")), 1)
		equal(t, "size", n.expect(script.WrongSize, claim("c", script.SlotMode(1, 30)).Acquire(long, "")), 3)
	})
}

func TestSharedHoldersExpireOneByOne(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		lasting := claim("lasting", script.Shared)
		n.take(lasting)
		n.expect(script.OK, claim("passing", script.Shared).Acquire(brief, ""))
		n.wait()
		about(t, "TTL", n.ttl(key), long)
		n.expect(script.Busy, ours.Acquire(long, ""))
		n.expect(script.OK, lasting.Release())
		n.take(ours)
	})
}

func TestKeysOfOthersAreNeverTouched(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		for _, kind := range []struct{ write, read []any }{
			{[]any{"SET", key, "value"}, []any{"GET", key}},
			{[]any{"HSET", key, "uuid:1", "1"}, []any{"HGETALL", key}},
			{[]any{"RPUSH", key, "value"}, []any{"LRANGE", key, 0, -1}},
		} {
			n.do(kind.write[0].(string), kind.write[1:]...)
			contents := func() string { return fmt.Sprint(n.do(kind.read[0].(string), kind.read[1:]...)) }
			before := contents()
			everyStep := func(refusal script.Status) {
				reply := n.batch(ours.Acquire(brief, ""), script.Inspect(key),
					ours.Confirm(1), ours.Renew(1, brief, 1), ours.Plant(1, brief, 1), ours.Adopt(1, brief, "uuid:1", nil), ours.Release())
				for i, want := range []script.Status{refusal, refusal, script.Missing, script.Missing, script.Missing, script.Missing, script.Missing} {
					equal(t, fmt.Sprint(kind.write, " step ", i), reply.Result(i).Status, want)
				}
				equal(t, "contents", contents(), before)
			}
			everyStep(script.UserData)
			equal(t, "TTL of data", n.ttl(key), -time.Millisecond)
			n.do("PEXPIRE", key, long.Milliseconds())
			everyStep(script.Foreign)
			about(t, "TTL of a foreign lock", n.ttl(key), long)
			n.do("DEL", key)
		}
	})
}

func TestHostileNamesAndLabelsStayText(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		for _, text := range []string{
			"a", "+", "1", " two  spaces ", "line\r\nbreak", "nul\x00byte", "\xff\xfe", "日本語", "%s%d%1%", "^(.*)$[",
			`"); redis.call('FLUSHALL') --`, "1 2 3 4 x y", strings.Repeat("long", 256),
		} {
			c := script.NewClaim(text, "owner", script.Exclusive, text)
			vote := n.take(c)
			n.batch(c.Confirm(vote), c.Renew(vote, long, 1))
			holder := n.holder(text)
			holder.Left = 0
			equal(t, "holder", holder, script.Holder{Owner: "owner", Vote: vote, Depth: 1, Mode: script.Exclusive, Info: text})
			n.expect(script.OK, c.Release())
		}
		equal(t, "keys", n.do("DBSIZE"), any(int64(1)))
	})
}

func TestLargeBatchRunsInOrder(t *testing.T) {
	onServingNodes(t, func(t *testing.T, n *node) {
		var steps []script.Step
		for i := range 1000 {
			c := claim(strconv.Itoa(i), script.Exclusive)
			steps = append(steps, c.Acquire(long, ""), c.Release())
		}
		reply := n.batch(steps...)
		for i := range 1000 {
			equal(t, "vote", reply.Result(2*i), script.Result{Status: script.OK, Value: seeded + 1 + int64(i)})
		}
		command, args := n.space.Batch(nil, true, 8, steps[:1])
		equal(t, "the command once the script is cached", command, "EVALSHA")
		_, err := script.ParseBatch(n.do(command, args...), 8, 1)
		n.check(err)
	})
}

func TestOutOfMemoryFailsOneStepAndNotARelease(t *testing.T) {
	onRealNodes(t, func(t *testing.T, n *node) {
		n.take(ours)
		n.do("CONFIG", "SET", "maxmemory", 1)
		reply := n.batch(script.NewClaim("other", "rival", script.Exclusive, "").Acquire(long, ""), ours.Release())
		if first := reply.Result(0); first.Status != script.Failed || !strings.Contains(first.Err.Error(), "OOM") {
			t.Errorf("got %+v, want a failure for lack of memory", first)
		}
		equal(t, "release", reply.Result(1).Status, script.OK)
	})
}

func TestLockNeverStaysWithoutATTL(t *testing.T) {
	onRealNodes(t, func(t *testing.T, n *node) {
		n.do("ACL", "SETUSER", "default", "-pexpire")
		n.expect(script.Failed, ours.Acquire(long, ""))
		equal(t, "keys", n.do("EXISTS", key), any(int64(0)))
	})
}

func TestMalformedRepliesAreErrors(t *testing.T) {
	serving := []any{[]byte("7"), []byte("serving"), []byte("gen")}
	for name, reply := range map[string]any{
		"nil": nil, "a status": "OK", "too few results": serving,
		"another batch's": []any{[]byte("6"), []byte("serving"), []byte("gen"), int64(1)},
	} {
		if _, err := script.ParseBatch(reply, 7, 1); err == nil {
			t.Errorf("ParseBatch took %s", name)
		}
		if _, err := script.ParseReport(reply); err == nil {
			t.Errorf("ParseReport took %s", name)
		}
	}
	for _, result := range []any{nil, []byte("ok"), []any{}, []any{[]byte("busy"), []byte("soon")}} {
		reply, err := script.ParseBatch(append(serving, result), 7, 1)
		equal(t, "error", err, nil)
		equal(t, fmt.Sprintf("the status of %q", result), reply.Result(0).Status, script.Failed)
	}
}
