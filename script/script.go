// Package script holds the Lua that runs on each node, with typed arguments
// and replies. It does no I/O. Programs that take locks use package quorum;
// this one is for reading and testing the protocol one node at a time.
//
// There are two scripts. The lock script runs a batch of [Step] values. The
// node script runs one [NodeStep] of recovery or membership and returns a
// [Report].
package script

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"strings"
	"time"
)

// Format is the version of the stored state that this package reads and writes.
const Format = 1

// Reserved is part of every key and channel that is not a lock, so no lock's
// name may contain it.
const Reserved = "__quorumlock"

// TicketLife is how long a waiter keeps its place without asking again.
const TicketLife = 3 * time.Second

var (
	//go:embed common.lua
	commonLua string
	//go:embed holders.lua
	holdersLua string
	//go:embed queue.lua
	queueLua string
	//go:embed lock.lua
	lockLua string
	//go:embed node.lua
	nodeLua string
	//go:embed steps.lua
	stepsLua string

	lockScript = compile(commonLua + strings.Replace(lockLua, "-- include: holders, queue, steps\n", holdersLua+queueLua+stepsLua, 1))
	nodeScript = compile(commonLua + nodeLua)
)

// program keeps its strings as redigo takes them, to box each only once.
type program struct{ source, sha any }

func compile(source string) program {
	sum := sha1.Sum([]byte(source))
	return program{source: source, sha: hex.EncodeToString(sum[:])}
}

// Space is the keys of one deployment: those under one prefix.
type Space struct{ meta any }

// NewSpace returns the space under a key prefix, which may be empty.
func NewSpace(prefix string) Space { return Space{meta: prefix + Reserved} }

// MetaKey names the one key that has no TTL.
func (s Space) MetaKey() string { return s.meta.(string) }

// WakeChannel names the channel on which a client hears that it is next. Each
// message is the key of a lock.
func (s Space) WakeChannel(client string) string { return s.MetaKey() + ":wake:" + client }

func (s Space) call(p program, cached bool, args []any) (string, []any) {
	if cached {
		return "EVALSHA", append(args, p.sha, "1", s.meta)
	}
	return "EVAL", append(args, p.source, "1", s.meta)
}

// milliseconds rounds up, so that no node forgets a lease early.
func milliseconds(d time.Duration) int64 {
	return int64((d + time.Millisecond - 1) / time.Millisecond)
}

func fromMilliseconds(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
