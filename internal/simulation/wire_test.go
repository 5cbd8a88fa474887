package simulation

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// step is a kind of request, as seen on the wire.
type step string

const (
	acquire  step = "acquire"
	confirm  step = "confirm"
	renew    step = "renew"
	plant    step = "plant"
	adopt    step = "adopt"
	release  step = "release"
	mark     step = "mark"
	fence    step = "fence"
	admit    step = "admit"
	read     step = "read"
	seedStep step = "seed" // an admit that carries a seed record
)

// The names of the locks.
const (
	mainLock  = "main"
	otherLock = "other"
	pool      = "pool"
	poolSize  = 2
)

// stepsOf names the steps in a script's arguments.
func stepsOf(args []string) (steps []step) {
	if _, err := strconv.Atoi(args[0]); err != nil {
		if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, `{"ids"`) }) {
			return []step{seedStep}
		}
		return []step{step(args[0])}
	}
	letters := map[string]step{"a": acquire, "w": acquire, "c": confirm, "n": renew, "r": release}
	for i, arg := range args[1:] {
		switch s, known := letters[args[i]]; {
		case known && (arg == mainLock || arg == otherLock || arg == pool):
			steps = append(steps, s)
		case arg == "+":
			steps = append(steps, plant)
		case strings.Contains(arg, "@"):
			steps = append(steps, adopt)
		}
	}
	return steps
}

// trap springs once, just before the first request that it matches is sent.
type trap struct {
	matches func(p *process, node int, s step) bool
	// spring runs under world.mu, so that it precedes the same request to other nodes.
	spring func(p *process)
	sprung chan struct{}
}

func (w *world) setTrap(matches func(*process, int, step) bool, spring func(*process)) *trap {
	t := &trap{matches, spring, make(chan struct{})}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.traps = append(w.traps, t)
	return t
}

// disarm reports whether the trap had not sprung.
func (w *world) disarm(t *trap) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	armed := len(w.traps)
	w.traps = slices.DeleteFunc(w.traps, func(other *trap) bool { return other == t })
	return len(w.traps) < armed
}

func (w *world) sending(p *process, node int, args []string) {
	w.log("%v > n%d %q", p, node, args)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts["script calls"]++
	for _, s := range stepsOf(args) {
		w.counts["sent: "+string(s)]++
		w.traps = slices.DeleteFunc(w.traps, func(t *trap) bool {
			if !t.matches(p, node, s) {
				return false
			}
			t.spring(p)
			close(t.sprung)
			return true
		})
	}
}

// tap is a connection that shows each request to the world before it sends it.
type tap struct {
	net.Conn
	process *process
	node    int
	unsent  []byte
}

func (p *process) dial(ctx context.Context, network, address string) (net.Conn, error) {
	w := p.world
	conn, err := p.faults.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	t := &tap{Conn: conn, process: p, node: slices.Index(w.cluster.Addrs(), address)}
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.refusals[t.node] > 0 {
		_ = conn.Close()
		return nil, syscall.ECONNREFUSED
	}
	p.taps = append(p.taps, t)
	return t, nil
}

// refuse cuts the process off from the nodes, in a way that it notices at once.
// Requests that are under way still arrive, perhaps after those of its next connection.
func (p *process) refuse(nodes ...int) (allow func()) {
	add := func(n int) {
		p.world.mu.Lock()
		defer p.world.mu.Unlock()
		for _, node := range nodes {
			p.refusals[node] += n
		}
		p.taps = slices.DeleteFunc(p.taps, func(t *tap) bool {
			if p.refusals[t.node] > 0 {
				_ = t.Close()
			}
			return p.refusals[t.node] > 0
		})
	}
	add(1)
	return func() { add(-1) }
}

func (t *tap) Write(data []byte) (int, error) {
	t.unsent = append(t.unsent, data...)
	for {
		command, size := parseCommand(t.unsent)
		if size == 0 {
			return len(data), nil
		}
		if strings.HasPrefix(command[0], "EVAL") {
			t.process.world.sending(t.process, t.node, command[4:])
		}
		if _, err := t.Conn.Write(t.unsent[:size]); err != nil {
			return 0, err
		}
		t.unsent = t.unsent[:copy(t.unsent, t.unsent[size:])]
	}
}

func (t *tap) Read(buffer []byte) (int, error) {
	n, err := t.Conn.Read(buffer)
	if n > 0 {
		t.process.world.log("%v < n%d %v", t.process, t.node, reply(buffer[:n]))
	}
	return n, err
}

// parseCommand returns the first command and its size, or 0 if it is incomplete.
func parseCommand(data []byte) (command []string, size int) {
	length := func() (int, bool) {
		line, _, whole := bytes.Cut(data[size:], []byte("\r\n"))
		if !whole {
			return 0, false
		}
		size += len(line) + 2
		n, err := strconv.Atoi(string(line[1:]))
		if err != nil {
			panic(fmt.Sprintf("the client sent %q in place of a length", line))
		}
		return n, true
	}
	count, whole := length()
	if !whole {
		return nil, 0
	}
	for range count {
		n, whole := length()
		if !whole || size+n+2 > len(data) {
			return nil, 0
		}
		command, size = append(command, string(data[size:size+n])), size+n+2
	}
	return command, size
}

// reply prints without its framing.
type reply string

func (r reply) String() string {
	return strings.Join(slices.DeleteFunc(strings.Split(string(r), "\r\n"), func(line string) bool {
		return strings.HasPrefix(line, "*") || strings.HasPrefix(line, "$")
	}), " ")
}
