package quorum

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/quorum/internal/line"
	"github.com/quorumlock/quorumlock/quorum/internal/link"
	"github.com/quorumlock/quorumlock/quorum/internal/roster"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
	"github.com/quorumlock/quorumlock/watchdog"
)

// Client takes locks on one set of nodes. It is safe for concurrent use, and a
// process needs only one.
type Client struct {
	settings
	id      string
	process string // "pid host ", the start of each holder's info
	space   script.Space

	links    []*link.Link
	nodes    *nodeTable
	monitor  monitor
	watchdog *watchdog.Watchdog
	lines    line.Lines
	wakeups  wakeups
	losses   losses

	timers     sync.Pool // of stopped *time.Timer
	attempts   atomic.Int64
	longestTTL atomic.Int64
	fastest    fastest

	// workers has a goroutine or two for each node, which every round shares.
	workers     errgroup.Group
	running     context.Context
	stopWorkers context.CancelFunc

	closing   chan struct{}
	closeOnce sync.Once
	closeMu   sync.RWMutex // orders calls.Add before calls.Wait
	calls     sync.WaitGroup
}

// New returns a client for the nodes at these addresses. Each is a host, a
// host:port, a unix socket's path, or a URL such as rediss://user:password@host/2.
// It connects on first use.
func New(addresses []string, options ...Option) (*Client, error) {
	s := settings{nodeTimeout: defaultNodeTimeout, ttlLimit: defaultTTLLimit, defaults: terms{ttl: DefaultTTL}}
	for _, option := range options {
		option.apply(&s)
	}
	if s.now == nil {
		s.now = time.Now
	}
	s.logger = cmp.Or(s.logger, slog.Default())
	if err := s.check(); err != nil {
		return nil, configError("new client", "", "%v", err)
	}
	endpoints, err := s.parse(addresses)
	if err != nil {
		return nil, configError("new client", "", "%v", err)
	}
	return start(s, endpoints), nil
}

func (s *settings) parse(addresses []string) ([]endpoint.Endpoint, error) {
	if len(addresses) == 0 || len(addresses) > MaxNodes {
		return nil, fmt.Errorf("%d nodes are listed; list from 1 to %d", len(addresses), MaxNodes)
	}
	endpoints := make([]endpoint.Endpoint, len(addresses))
	for i, address := range addresses {
		e, err := endpoint.Parse(address)
		if err != nil {
			return nil, fmt.Errorf("node %d: %w", i+1, err)
		}
		if e.Password == "" {
			e.User, e.Password = cmp.Or(e.User, s.user), s.password
		}
		for _, other := range endpoints[:i] {
			if other.Address == e.Address {
				return nil, fmt.Errorf("%s is the same server, listed twice; list independent servers", e.Address)
			}
			if id := cmp.Or(e.ID, e.String()); id == cmp.Or(other.ID, other.String()) {
				return nil, fmt.Errorf("%s and %s have the same id, %q", other, e, id)
			}
		}
		endpoints[i] = e
	}
	return endpoints, nil
}

func start(s settings, endpoints []endpoint.Endpoint) *Client {
	host, _ := os.Hostname()
	c := &Client{
		settings: s,
		id:       uuid.NewString(),
		process:  strconv.Itoa(os.Getpid()) + " " + strings.ReplaceAll(host, " ", "_") + " ",
		space:    script.NewSpace(s.prefix),
		watchdog: watchdog.New(s.now),
		closing:  make(chan struct{}),
	}
	c.running, c.stopWorkers = context.WithCancel(context.Background())
	c.longestTTL.Store(int64(max(DefaultTTL, s.defaults.ttl)))
	c.fastest.nodes.Store(uint32(firstNodes(tally.Majority(len(endpoints)))))
	c.wakeups.client = c

	nodes := make([]roster.Node, len(endpoints))
	for i, e := range endpoints {
		nodes[i] = roster.Node{Address: e.String(), GivenID: e.ID}
	}
	c.nodes = newNodeTable(c, nodes)
	for i, e := range endpoints {
		c.links = append(c.links, link.New(link.Config{
			Node: i, Endpoint: e, Dialer: s.dialer, Space: c.space, Timeout: s.nodeTimeout, Listener: c.nodes,
		}))
	}
	c.monitor.init(c)
	c.losses.arrived = make(chan struct{}, 1)
	c.background(c.reportLosses)
	for _, l := range c.links {
		c.background(l.Run)
	}
	return c
}

// background runs a worker until Close. Call it from New or within a call.
func (c *Client) background(work func(context.Context)) {
	c.workers.Go(func() error {
		work(c.running)
		return nil
	})
}

// enter begins a call that Close waits for. If it succeeds, call c.calls.Done.
func (c *Client) enter(op, name string) error {
	c.closeMu.RLock()
	defer c.closeMu.RUnlock()
	if c.isClosing() {
		return &Error{Op: op, Name: name, Err: ErrClosed}
	}
	c.calls.Add(1)
	return nil
}

func (c *Client) isClosing() bool {
	select {
	case <-c.closing:
		return true
	default:
		return false
	}
}

// Close ends the waits, ends and releases the leases still held, lets the
// reachable nodes answer, and stops every goroutine. It always returns nil.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		c.closeMu.Lock()
		close(c.closing)
		c.closeMu.Unlock()
		c.watchdog.Close(ErrClosed)
		c.calls.Wait()

		ctx, cancel := context.WithTimeout(c.running, c.nodeTimeout)
		defer cancel()
		c.monitor.finish(ctx)
		var drains errgroup.Group
		for _, l := range c.links {
			drains.Go(func() error {
				l.Drain(ctx)
				return nil
			})
		}
		_ = drains.Wait()
		c.stopWorkers()
		_ = c.workers.Wait()
	})
	return nil
}

func (c *Client) newClaim(key string, mode script.Mode, label string) script.Claim {
	var buffer [64]byte
	owner := string(strconv.AppendInt(append(append(buffer[:0], c.id...), ':'), c.attempts.Add(1), 10))
	info := c.process + label
	return script.NewClaim(key, owner, mode, info)
}

// roundLimit is how long a round for a lease may take: well below its TTL.
func (c *Client) roundLimit(ttl time.Duration) time.Duration { return min(ttl/2, c.nodeTimeout) }
