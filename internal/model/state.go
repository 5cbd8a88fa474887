package model

const (
	maxNodes   = 5
	maxClients = 3
	maxHelpers = 2 // recoverers, and seeders
	maxVote    = 5
)

// All times are ticks left, so the states are finite though time has no end.
type state struct {
	nodes [maxNodes]node
	world
}

// A node is one server, with everything that others know about it. Nothing in
// world names a node, so states that differ in the order of nodes are the same.
//
// Gens are not stored. A gen never recurs on a node that is not LOST, and is
// only ever compared for equality, so it is enough to know who holds the
// current one: see changeGen.
type node struct {
	memory
	replies  [maxClients]reply
	recovery [maxHelpers]recoveryPart
	seeding  [maxHelpers]sighting
	hadStamp bool // only where a snapshot can bring a stamp back
}

type memory struct {
	status   status
	counter  uint8
	horizon  uint8
	cooldown uint8
	keys     [maxClients]key // by owner
}

type status uint8

const (
	admitted status = iota
	lost
	unadmitted
)

type key struct {
	left, vote uint8
	stamped    bool // it is the very key that the export names, not a later copy
}

func (k key) live() bool { return k.left > 0 }

func (n *node) serving() bool { return n.status == admitted && n.cooldown == 0 }

// A reply is what a client would do with this node's answer in its present round.
type reply uint8

const (
	ignored reply = iota // no round, or the frozen gen is not the node's
	awaited
	counted
)

type world struct {
	clients    [maxClients]client
	recoverers [maxHelpers]recoverer
	seeders    [maxHelpers]seeder
	losses     uint8

	// The wall clock is trusted no further than the promise says: after a
	// majority loss it is ahead of the highest counter there has been.
	highest, clock uint8

	superseded bool // another client has had the lock since the exporter got it

	broken promise
}

type client struct {
	phase   phase
	granted bool  // it has had the lease, so renewals and plants may be in flight
	undoing bool  // deletes are in flight
	valid   uint8 // what is left of the lease
	round   uint8 // what is left of t0 + TTL; zero between rounds
	count   uint8
	votes   [maxVote + 1]uint8 // how many nodes gave each vote
	token   uint8              // T while confirming
	above   uint8              // the largest token returned before it began
}

type phase uint8

const (
	idle phase = iota
	voting
	confirming
	adopting
	holding
	exported
	ended
)

// changeGen makes every copy of this node's gen stale.
func (m *protocol) changeGen(n *node) {
	for c, r := range n.replies {
		if r == awaited || m.keeps(retryCountsAfresh) {
			n.replies[c] = ignored
		}
	}
	for h := range maxHelpers {
		if n.recovery[h] == target {
			n.recovery[h] = staleTarget
		}
		if n.seeding[h] != recorded || m.keeps(seedComparesGen) {
			n.seeding[h] = unseen
		}
	}
}
