package model

// clientSteps are the decisions that client c may take at any moment.
func (m *protocol) clientSteps(c int) {
	cl, r := &m.now.clients[c], m.clients[c]
	switch cl.phase {
	case idle:
		m.begin(c)
	case voting:
		if !m.timed() && cl.count >= m.quorum() {
			m.beginConfirm(c)
		}
	case holding:
		// A round that starts with a full TTL left could add nothing.
		if m.timed() && r.renews && cl.valid < r.ttl {
			m.beginRenewal(c)
		}
		if r.renews && !m.keeps(reentryIsRenewal) {
			m.fork().clients[c].undoing = true
			m.emit("{client} re-enters by acquiring, hears too little, and undoes that", c, 0, 0)
		}
		if r.exports {
			s := m.fork()
			m.finish(s, c, exported)
			for i := range m.nodes {
				n := &s.nodes[i]
				heard := n.serving() || (n.status == admitted && !m.keeps(stampsFromServing))
				n.keys[c].stamped = heard && n.keys[c].live()
				n.hadStamp = n.keys[c].stamped && !m.keeps(stampsDieWithNode)
			}
			m.emit("{client} exports its lease", c, 0, 0)
		}
	}
	if m.timed() && cl.phase != idle && cl.phase < exported {
		m.finish(m.fork(), c, ended)
		m.emit("{client} releases or gives up", c, 0, 0)
	}
}

func (m *protocol) begin(c int) {
	r := m.clients[c]
	if c > 0 && r == m.clients[c-1] && m.now.clients[c-1].phase == idle {
		return // of two equal clients, call the one that starts first the first
	}
	if r.adopts && m.now.clients[0].phase != exported {
		return
	}
	s := m.fork()
	m.freeze(s, c)
	cl := &s.clients[c]
	if r.adopts {
		cl.phase = adopting
		m.emit("{client} begins to adopt", c, 0, 0)
		return
	}
	cl.phase = voting
	for _, other := range s.clients {
		if other.granted {
			cl.above = max(cl.above, other.token)
		}
	}
	m.emit("{client} begins to acquire", c, 0, 0)
}

// freeze starts a round. The client knows every current gen, since a stale or
// unknown one would only make it count less.
func (m *protocol) freeze(s *state, c int) {
	s.clients[c].round, s.clients[c].count = m.clients[c].ttl, 0
	for i := range m.nodes {
		s.nodes[i].replies[c] = ignored
		if s.nodes[i].status != lost {
			s.nodes[i].replies[c] = awaited
		}
	}
}

func (m *protocol) countVote(s *state, c, i int, vote uint8) {
	cl := &s.clients[c]
	s.nodes[i].replies[c] = counted
	cl.count++
	if cl.votes[vote]++; cl.votes[vote] == m.quorum() {
		m.reached |= equalVotes
		cl.token = vote
		m.win(s, c)
	}
}

// beginConfirm keeps the gens that the attempt froze.
func (m *protocol) beginConfirm(c int) {
	s := m.fork()
	cl := &s.clients[c]
	for vote, nodes := range cl.votes {
		if nodes > 0 {
			cl.token = uint8(vote)
		}
	}
	cl.phase, cl.count, cl.votes = confirming, 0, [maxVote + 1]uint8{}
	for i := range m.nodes {
		if s.nodes[i].replies[c] == counted {
			s.nodes[i].replies[c] = awaited
		}
	}
	if !m.keeps(confirmUnequalVotes) {
		m.win(s, c)
	}
	m.emit("{client} picks {value}, its largest vote", c, 0, cl.token)
}

func (m *protocol) beginRenewal(c int) {
	s := m.fork()
	if s.clients[c].round == 0 || m.keeps(retryCountsAfresh) {
		m.freeze(s, c)
		m.emit("{client} begins a renewal round", c, 0, 0)
		return
	}
	for i := range m.nodes {
		if n := &s.nodes[i]; n.replies[c] == ignored && n.status != lost {
			n.replies[c] = awaited
		}
	}
	m.emit("{client} retries with new gens and its old count", c, 0, 0)
}

// count takes node i's yes, if it comes under the gen that c froze.
func (m *protocol) count(s *state, c, i int) {
	n, cl := &s.nodes[i], &s.clients[c]
	if n.replies[c] != awaited {
		return
	}
	n.replies[c] = ignored
	if !m.keeps(retryCountsAfresh) {
		n.replies[c] = counted // the retry must not count this node again
	}
	if cl.count++; cl.count == m.quorum() {
		m.win(s, c)
	}
}

// win ends a round that has its quorum.
func (m *protocol) win(s *state, c int) {
	m.noteWin(s, c)
	m.judge(s, c)
	cl := &s.clients[c]
	if m.timed() {
		cl.valid = max(cl.valid, cl.round)
	}
	*cl = client{phase: holding, granted: true, undoing: cl.undoing, valid: cl.valid, token: cl.token}
	m.endRound(s, c)
}

// finish ends the lease locally. Only then do its deletes go out.
func (m *protocol) finish(s *state, c int, final phase) {
	s.clients[c] = client{phase: final, granted: s.clients[c].granted, undoing: final == ended}
	m.endRound(s, c)
}

func (m *protocol) endRound(s *state, c int) {
	s.clients[c].round, s.clients[c].count = 0, 0
	for i := range m.nodes {
		s.nodes[i].replies[c] = ignored
	}
}
