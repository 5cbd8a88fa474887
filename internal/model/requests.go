package model

// deliveries runs on node i each request that client c may ever have sent.
// Requests are never used up, so each may arrive late, often or never.
func (m *protocol) deliveries(c, i int) {
	cl, r := &m.now.clients[c], m.clients[c]
	if cl.phase == idle || m.now.nodes[i].status == lost {
		return
	}
	if r.adopts {
		m.adopt(c, i)
	} else {
		m.acquire(c, i)
	}
	if cl.phase == confirming {
		m.confirm(c, i) // once the attempt is over, it is no more than a raise
	}
	if cl.granted && r.renews {
		m.renew(c, i)
		m.plant(c, i)
	}
	if cl.granted && !m.timed() {
		m.raise(c, i)
	}
	if cl.undoing && m.now.nodes[i].keys[c].live() {
		m.fork().nodes[i].keys[c] = key{}
		m.emit("{node} deletes {client}'s key", c, i, 0)
	}
}

func (m *protocol) acquire(c, i int) {
	before := &m.now.nodes[i]
	if !before.serving() || m.busy(before, c) {
		return
	}
	after := *before
	if !after.keys[c].live() {
		if !m.timed() {
			if after.counter == m.maxCounter {
				return
			}
			after.counter++
		}
		m.store(&after, c, after.counter)
	}
	vote := after.keys[c].vote
	wanted := m.now.clients[c].phase == voting && after.replies[c] == awaited
	if wanted {
		s := m.fork()
		s.nodes[i] = after
		if m.timed() {
			m.count(s, c, i)
			m.emit("{node} votes for {client}", c, i, 0)
			return
		}
		m.countVote(s, c, i, vote)
		m.emit("{node} votes {value} for {client}", c, i, vote)
	}
	// Losing a vote matters even when it is wanted: it changes the token.
	if !before.keys[c].live() {
		m.fork().nodes[i] = after
		m.emit("{node} runs {client}'s acquire, uncounted", c, i, 0)
	}
}

func (m *protocol) confirm(c, i int) {
	if !m.now.nodes[i].serving() {
		return
	}
	s := m.fork()
	n, t := &s.nodes[i], s.clients[c].token
	n.counter = max(n.counter, t)
	k := &n.keys[c]
	accepts := k.live() && (k.vote <= t || !m.keeps(confirmChecksVote))
	if !accepts && m.keeps(confirmChecksHolder) {
		m.reached |= confirmRefused
		m.emit("{node} refuses {client}'s {value}", c, i, t)
		return
	}
	if k.live() {
		k.vote = t
	}
	m.count(s, c, i)
	m.emit("{node} accepts {client}'s {value}", c, i, t)
}

func (m *protocol) raise(c, i int) {
	if n, t := &m.now.nodes[i], m.now.clients[c].token; n.status == admitted && n.counter < t {
		m.fork().nodes[i].counter = t
		m.emit("{node} raises its counter to {client}'s {value}", c, i, t)
	}
}

func (m *protocol) renew(c, i int) {
	before := &m.now.nodes[i]
	if !m.runsRenewals(before) || !before.keys[c].live() {
		return
	}
	s := m.fork()
	n := &s.nodes[i]
	m.store(n, c, s.clients[c].token)
	if !m.keeps(renewRaisesHorizon) {
		n.horizon = before.horizon
	}
	if m.countsInRenewal(n) {
		m.count(s, c, i)
	}
	m.emit("{node} renews {client}'s key", c, i, 0)
}

func (m *protocol) plant(c, i int) {
	before := &m.now.nodes[i]
	if !m.runsRenewals(before) || (m.busy(before, c) && m.keeps(plantYields)) {
		return
	}
	if before.cooldown > 0 && !before.keys[c].live() {
		m.reached |= plantedWhileCooling
	}
	s := m.fork()
	m.store(&s.nodes[i], c, s.clients[c].token)
	m.emit("{node} plants {client}'s key", c, i, 0)
}

// adopt renames the exporter's key, which is the first client's, to c's.
func (m *protocol) adopt(c, i int) {
	before := &m.now.nodes[i]
	old := before.keys[0]
	takes := old.live() && (old.stamped || !m.keeps(adoptChecksStamp))
	if !m.runsRenewals(before) || (!takes && !before.keys[c].live()) {
		return
	}
	s := m.fork()
	n := &s.nodes[i]
	if takes {
		n.keys[c].left = max(n.keys[c].left, old.left)
		if m.keeps(adoptRenames) {
			n.keys[0] = key{}
		}
	}
	m.store(n, c, s.clients[0].token)
	if s.clients[c].phase == adopting && m.countsInRenewal(n) {
		m.count(s, c, i)
	}
	m.emit("{node} hands A's key to {client}", c, i, 0)
}

func (m *protocol) runsRenewals(n *node) bool {
	return n.status == admitted || !m.keeps(renewSkipsUnadmitted)
}

func (m *protocol) countsInRenewal(n *node) bool {
	return n.cooldown == 0 || !m.keeps(renewSkipsCooling)
}

// store adds or extends c's key. An expiry only grows.
func (m *protocol) store(n *node, c int, vote uint8) {
	ttl := m.clients[c].ttl
	n.keys[c].left, n.keys[c].vote = max(n.keys[c].left, ttl), vote
	if m.timed() {
		n.horizon = max(n.horizon, ttl)
	}
}

func (m *protocol) busy(n *node, c int) bool {
	for other, r := range m.clients {
		if n.keys[other].live() && m.conflict(c, other) && (!r.shared || m.keeps(readersBlockWriters)) {
			return true
		}
	}
	return false
}
