// Package model is a bounded model check of the lock protocol. It shares no
// code with the library: it checks the design, not the Go or the Lua.
//
// A breadth-first search visits every state within a scope's bounds and checks
// that
//
//   - an exclusive grant shares its token with no other grant, and a grant that
//     begins after another returned has a larger token (Tokens);
//   - no two conflicting leases are valid at once (Exclusion);
//   - an export is not adopted once anyone else has had the lock.
//
// Each search must also reach its milestones, such as a grant after a recovery.
// Each rule in rules.go is then left out of one of the same searches, which
// must find a counterexample. To read the traces, or to search further:
//
//	go test ./internal/model -v -run WrongDesigns
//	go test ./internal/model -v -run PromisesHold -deep
//
// Read state.go first, then requests.go (a node), client.go, recovery.go,
// seed.go, environment.go (faults and time) and promises.go.
//
// # What may happen
//
// A lock request, once sent, may run on any node at any later time, any number
// of times or never. Nodes run it whatever gen the client froze; the client
// counts a reply only under that gen. Any client, recoverer or seeder may pause
// for ever between two steps. A node may be wiped or restart from a snapshot.
//
// Tokens is searched with no clock: keys vanish at any step and other attempts
// bump counters. Exclusion is searched with one clock that ticks without end,
// so a holder may renew any number of times.
//
// # Bounds
//
// Each client makes one attempt. Without -deep, Tokens has N = 3, two or three
// clients, counters up to 3 with no loss and up to 2 (or 1) with losses.
// Exclusion has N = 1 to 5, two or three clients and TTLs of one or two ticks.
// There are up to three losses, two recoverers and two seeders, though never all
// in one search: scopes_test.go has each combination. Readers and adoption are
// searched at N = 3 only, and a snapshot brings back at most one key.
//
//	                     searches  states        largest
//	Tokens               10        3,633,351     910,031
//	Exclusion            16        4,274,993     892,129
//	Tokens, -deep        4         61,943,890    42,156,915
//	Exclusion, -deep     4         11,182,601    6,334,636
//
// The deep searches add counters up to 3 with two losses, three writers, a TTL
// of three ticks, recovery racing SEED at N = 4, and renewal through two losses
// at N = 5.
//
// # Shortcuts
//
// These are argued, not checked. Each leaves out only runs in which a client or
// a node knows less, or acts later, than in a run that is searched.
//
//   - A reply is counted as its request runs, and a round is won with its qth
//     reply. Only a vote for a token can be lost on the way back.
//   - A client freezes the current gens, and a FENCE that nobody reads is left out.
//
// States that differ in the order of the nodes count as one. They are told
// apart by a 64-bit hash with a new seed in each run; the chance that a
// collision hides a state is about 1 in 20,000 for the largest deep search,
// and under 1 in a million for a whole run without -deep.
//
// # Not modelled
//
// Clock drift and steps, and the margins for them. Liveness: that a deployment
// serves again, or that a lease outlives a rolling restart. Membership,
// replacing nodes and changing N. BOOTSTRAP and the uptime credit. Leases
// longer than the blind wait. Forced release. Waiting, semaphores, several
// names and the guard. Re-entry is a renewal here, with no depth. A loss is
// always detected, a gen never recurs, and after a majority loss the wall clock
// is ahead of every counter.
package model
