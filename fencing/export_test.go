package fencing

// MarkCount returns how many marks g keeps.
func (g *Guard) MarkCount() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.entries)
}
