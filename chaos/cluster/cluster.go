// Package cluster starts independent Redis nodes and breaks them on demand.
//
// A [Cluster] is embedded in the process by default, or made of real server
// processes on loopback. Each [Node] can be killed, frozen, restarted and
// flushed, and its clock can jump. Each [Client] is one process's view of the
// cluster: a dialer and a clock to hand to a lock library, through which that
// process alone can be partitioned, delayed, skewed or paused.
//
// A fault that cannot be injected is an error, never a no-op. If the kind of
// cluster is the reason, the error matches [errors.ErrUnsupported]. Every
// method is safe for concurrent use.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/quorumlock/quorumlock/chaos/internal/embedded"
)

const (
	defaultNodes = 5
	maxNodes     = 99
)

// Config describes a cluster. The zero value is five embedded nodes on loopback.
type Config struct {
	// Nodes is the number of nodes, at most 99.
	Nodes int
	// InMemory runs embedded nodes with no sockets, so that they work inside
	// testing/synctest. Only a Client's dialer reaches them.
	InMemory bool
	// RedisServer is the redis-server or valkey-server binary to run.
	RedisServer string
	// ServerArgs are extra arguments for RedisServer.
	ServerArgs []string
	// Faketime runs RedisServer under libfaketime, without which its clock
	// cannot jump. That needs Linux, and slows scripts about tenfold.
	Faketime bool
	// Seed fixes the jitter.
	Seed uint64
}

// Cluster is a set of nodes and the clients connected to them.
type Cluster struct {
	config Config
	nodes  []*Node
	pumps  sync.WaitGroup

	mu      sync.Mutex
	clients []*Client
}

// Start starts the nodes and waits until they accept connections.
func Start(config Config) (*Cluster, error) {
	config.Nodes = cmp.Or(config.Nodes, defaultNodes)
	switch {
	case config.Nodes < 1 || config.Nodes > maxNodes:
		return nil, fmt.Errorf("a cluster has 1 to %d nodes, not %d", maxNodes, config.Nodes)
	case config.RedisServer != "" && config.InMemory:
		return nil, errors.New("a real server cannot run in memory: set RedisServer or InMemory")
	case config.RedisServer == "" && len(config.ServerArgs) > 0:
		return nil, fmt.Errorf("server arguments for embedded nodes: %w", errors.ErrUnsupported)
	}
	c := &Cluster{config: config}
	for index := range config.Nodes {
		server, err := startServer(config, index)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.nodes = append(c.nodes, &Node{index: index, server: server, state: running, password: password(config.ServerArgs)})
	}
	return c, nil
}

func startServer(config Config, index int) (server, error) {
	switch {
	case config.RedisServer != "":
		return startProcess(config)
	case config.InMemory:
		server := embedded.InMemory(fmt.Sprintf("node-%d.invalid:6379", index))
		return server, server.StartEmpty()
	default:
		server, err := embedded.OnLoopback()
		if err != nil {
			return nil, err
		}
		return server, server.StartEmpty()
	}
}

// Addrs returns the nodes' addresses, which stay the same across restarts.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.nodes))
	for index, node := range c.nodes {
		addrs[index] = node.Addr()
	}
	return addrs
}

// Node returns a node by its index in Addrs.
func (c *Cluster) Node(index int) *Node { return c.nodes[index] }

// Nodes returns all nodes, in the order of Addrs.
func (c *Cluster) Nodes() []*Node { return slices.Clone(c.nodes) }

// Heal ends every client's faults, thaws frozen nodes and restarts killed
// ones empty. Clocks stay where they are.
func (c *Cluster) Heal() error {
	var errs []error
	for _, node := range c.nodes {
		errs = append(errs, node.heal())
	}
	for _, client := range c.allClients() {
		client.Heal()
	}
	return errors.Join(errs...)
}

// Close stops the nodes, breaks all connections and resumes paused clients.
func (c *Cluster) Close() error {
	for _, client := range c.allClients() {
		client.close()
	}
	var errs []error
	for _, node := range c.nodes {
		errs = append(errs, node.close())
	}
	c.pumps.Wait()
	return errors.Join(errs...)
}

func (c *Cluster) allClients() []*Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.clients)
}
