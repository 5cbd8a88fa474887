package quorum

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/script"
)

// Defaults and limits. Input past a limit fails with ErrConfig before any node
// is asked.
const (
	DefaultTTL = 10 * time.Second
	MinTTL     = 10 * time.Millisecond

	MaxNodes         = 15
	MaxNameLen       = 1024 // bytes, for a name and for a prefix
	MaxNames         = 1024 // in one call
	MaxLabelLen      = 1024 // bytes, for a label and for a leader's value
	MaxSemaphoreSize = 1024

	defaultTTLLimit    = 5 * time.Minute
	longestTTLLimit    = 30 * 24 * time.Hour
	defaultNodeTimeout = 2 * time.Second
)

// Option configures a Client. A LockOption is one too, and sets the default
// for the client's locks.
type Option interface{ apply(*settings) }

// LockOption configures one lock.
type LockOption func(*terms)

func (o LockOption) apply(s *settings) { o(&s.defaults) }

type clientOption func(*settings)

func (o clientOption) apply(s *settings) { o(s) }

type settings struct {
	prefix         string
	dialer         endpoint.Dialer
	user, password string
	nodeTimeout    time.Duration
	ttlLimit       time.Duration
	now            func() time.Time
	logger         *slog.Logger
	observer       func(context.Context, Event)
	defaults       terms
}

type terms struct {
	ttl     time.Duration
	maxHold time.Duration
	fixed   bool
	label   string
}

// WithTTL sets how long a lease lasts without renewal, which is how long a
// crashed holder blocks others. The default is DefaultTTL.
func WithTTL(ttl time.Duration) LockOption { return func(t *terms) { t.ttl = ttl } }

// WithMaxHold ends a lease that long after its grant, however it is renewed,
// so that a holder that hangs does not block others for ever. 0 means no limit.
func WithMaxHold(d time.Duration) LockOption { return func(t *terms) { t.maxHold = d } }

// WithoutRenewal makes a fixed lease, which lasts one TTL from its grant, its
// last Extend or its last re-entry.
func WithoutRenewal() LockOption { return func(t *terms) { t.fixed = true } }

// WithLabel describes the holder to those who inspect the lock.
func WithLabel(label string) LockOption { return func(t *terms) { t.label = label } }

// WithPrefix puts every key under a prefix. Each prefix is a deployment of its
// own, with its own members and counters.
func WithPrefix(prefix string) Option { return clientOption(func(s *settings) { s.prefix = prefix }) }

// WithTLS uses TLS on every TCP connection, whatever its URL's scheme.
func WithTLS(config *tls.Config) Option {
	return clientOption(func(s *settings) { s.dialer.TLS = config })
}

// WithDialer replaces the function that opens connections. TLS goes on top.
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return clientOption(func(s *settings) { s.dialer.DialContext = dial })
}

// WithCredentials logs in to the nodes whose address has no password. The user
// may be empty.
func WithCredentials(user, password string) Option {
	return clientOption(func(s *settings) { s.user, s.password = user, password })
}

// WithNodeTimeout sets how long a node may be silent before it counts as
// unreachable. A call waits for it only if the other nodes' answers do not decide.
// The default is 2s.
func WithNodeTimeout(d time.Duration) Option {
	return clientOption(func(s *settings) { s.nodeTimeout = d })
}

// WithTTLLimit sets the longest TTL that the client accepts; the default is 5
// minutes. A restarted node has no vote for as long as the longest TTL in use,
// so prefer renewal to a long TTL.
func WithTTLLimit(d time.Duration) Option { return clientOption(func(s *settings) { s.ttlLimit = d }) }

// WithLogger sets the logger; the default is slog.Default. Only changes of a
// node's state, lost leases and failed releases are logged.
func WithLogger(logger *slog.Logger) Option {
	return clientOption(func(s *settings) { s.logger = logger })
}

// WithObserver reports every Event to a function, which must be quick, safe
// for concurrent use, and must not call the client.
func WithObserver(observe func(context.Context, Event)) Option {
	return clientOption(func(s *settings) { s.observer = observe })
}

// WithClock replaces time.Now, for tests that skew or pause a client. It may block.
func WithClock(now func() time.Time) Option { return clientOption(func(s *settings) { s.now = now }) }

func (s *settings) check() error {
	switch {
	case s.nodeTimeout <= 0:
		return fmt.Errorf("the node timeout is %v and must be positive", s.nodeTimeout)
	case s.ttlLimit < MinTTL || s.ttlLimit > longestTTLLimit:
		return fmt.Errorf("the TTL limit is %v and must be from %v to %v", s.ttlLimit, MinTTL, longestTTLLimit)
	}
	if err := checkKeyPart("prefix", s.prefix, s.prefix); err != nil {
		return err
	}
	return s.defaults.check(s.ttlLimit)
}

func (t *terms) check(ttlLimit time.Duration) error {
	switch {
	case t.ttl < MinTTL:
		return fmt.Errorf("the TTL is %v and must be at least %v", t.ttl, MinTTL)
	case t.ttl > ttlLimit:
		return fmt.Errorf("the TTL is %v and the limit is %v; renewal holds a lock for longer, or see WithTTLLimit", t.ttl, ttlLimit)
	case t.maxHold < 0:
		return fmt.Errorf("the maximum hold is %v and must not be negative", t.maxHold)
	case len(t.label) > MaxLabelLen:
		return fmt.Errorf("the label or value has %d bytes and the limit is %d", len(t.label), MaxLabelLen)
	}
	return nil
}

// checkKeyPart looks for the reserved word in the whole key, since it could
// begin in the prefix and end in the name.
func checkKeyPart(what, text, key string) error {
	switch {
	case len(text) > MaxNameLen:
		return fmt.Errorf("the %s has %d bytes and the limit is %d", what, len(text), MaxNameLen)
	case strings.Contains(key, script.Reserved):
		return fmt.Errorf("the %s contains %q, which is reserved", what, script.Reserved)
	}
	return nil
}

// key checks a lock's name and returns its key on the nodes.
func (c *Client) key(op, name string) (string, error) {
	if name == "" {
		return "", configError(op, "", "the name is empty")
	}
	key := c.prefix + name
	if err := checkKeyPart("name", name, key); err != nil {
		return "", configError(op, "", "%v", err)
	}
	return key, nil
}

// terms applies a call's options to the client's defaults.
func (c *Client) terms(op, name string, options []LockOption) (*terms, error) {
	if len(options) == 0 {
		return &c.defaults, nil
	}
	t := c.defaults
	for _, option := range options {
		option(&t)
	}
	if err := t.check(c.ttlLimit); err != nil {
		return nil, configError(op, name, "%v", err)
	}
	for longest := c.longestTTL.Load(); int64(t.ttl) > longest && !c.longestTTL.CompareAndSwap(longest, int64(t.ttl)); {
		longest = c.longestTTL.Load()
	}
	return &t, nil
}
