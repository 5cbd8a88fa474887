package model

import (
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
)

// protocol is the system that is searched. A step reads now, edits the copy
// that fork returns, and hands that copy over with emit.
type protocol struct {
	scope
	without rule
	reached milestone

	seed  maphash.Seed
	now   *state
	next  state
	step  step
	visit func(*state, fmt.Stringer)
}

// newProtocol leaves out one rule, or none if without is zero.
func newProtocol(sc scope, without rule) *protocol {
	return &protocol{scope: sc, without: without, seed: maphash.MakeSeed()}
}

func check(sc scope, without rule) (outcome, milestone) {
	m := newProtocol(sc, without)
	result := search[state](m)
	return result, m.reached
}

func (m *protocol) keeps(r rule) bool { return m.without != r }

func (m *protocol) Initial() (s state) {
	if m.blank {
		for i := range m.nodes {
			s.nodes[i].status = lost
		}
	}
	return s
}

func (m *protocol) Successors(s *state, visit func(*state, fmt.Stringer)) {
	m.now, m.visit = s, visit
	if m.settled() {
		return
	}
	for c := range m.clients {
		m.clientSteps(c)
		for i := range m.nodes {
			m.deliveries(c, i)
		}
	}
	m.recoverySteps()
	m.seedSteps()
	m.faults()
	if m.timed() {
		m.tick()
	} else {
		m.background()
	}
}

// Fingerprint adds the nodes' hashes, so that their order does not matter.
func (m *protocol) Fingerprint(s *state) uint64 {
	sum := maphash.Comparable(m.seed, s.world)
	for i := range m.nodes {
		sum += maphash.Comparable(m.seed, s.nodes[i])
	}
	return sum
}

func (m *protocol) fork() *state {
	m.next = *m.now
	return &m.next
}

func (m *protocol) emit(text string, who, node int, value uint8) {
	m.setClock(&m.next)
	m.forget(&m.next)
	if m.next != *m.now {
		m.step = step{text, who, node, value, m.now, &m.next}
		m.visit(&m.next, &m.step)
	}
}

// forget clears what no later step can read, which merges equivalent states.
func (m *protocol) forget(s *state) {
	healed := s.losses == m.losses && m.outOfService(s) == 0
	if healed { // no node will be admitted again
		s.recoverers, s.seeders = [maxHelpers]recoverer{}, [maxHelpers]seeder{}
		s.highest, s.clock = 0, 0
	}
	for h := range m.seeders {
		m.dropIdleSeeder(s, h)
	}
	for i := range m.nodes {
		n := &s.nodes[i]
		if healed {
			n.horizon, n.recovery, n.seeding = 0, [maxHelpers]recoveryPart{}, [maxHelpers]sighting{}
		}
		for h, r := range s.recoverers[:m.recoverers] {
			if n.recovery[h] == answered && r.answers == m.answersNeeded() {
				n.recovery[h] = unasked
			}
		}
		for c := range m.clients {
			// A stored vote only shapes replies to its own attempt.
			if s.clients[c].phase > confirming {
				n.keys[c].vote = 0
			}
		}
	}
}

// A step is one line of a trace.
type step struct {
	text          string
	who, node     int
	value         uint8
	before, after *state
}

func (s *step) String() string {
	line := strings.NewReplacer(
		"{client}", string(rune('A'+s.who)),
		"{helper}", strconv.Itoa(s.who+1),
		"{node}", "n"+strconv.Itoa(s.node),
		"{value}", strconv.Itoa(int(s.value)),
	).Replace(s.text)
	for c, after := range s.after.clients {
		switch before := s.before.clients[c]; {
		case after.valid > before.valid:
			line += fmt.Sprintf(" => %c is valid for %d", 'A'+c, after.valid)
		case after.granted && !before.granted:
			line += fmt.Sprintf(" => %c returns token %d", 'A'+c, after.token)
		}
	}
	return line
}
