package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/quorumlock/quorumlock/bench"
	"github.com/quorumlock/quorumlock/quorum"
)

// subject names a library and its set-up.
type subject string

const (
	ours               subject = "quorumlock"
	rueidisLock        subject = "rueidislock"
	rueidisLockDelayed subject = "rueidislock-flushdelay"
	bsmLock            subject = "redislock/go-redis"
	bsmPipelined       subject = "redislock/go-redis-autopipeline"
	etcdMutex          subject = "etcd"
	localMutex         subject = "in-process"

	redsyncRueidis   subject = "redsync/rueidis"
	redsyncDelayed   subject = "redsync/rueidis-flushdelay"
	redsyncGoRedis   subject = "redsync/go-redis"
	redsyncPipelined subject = "redsync/go-redis-autopipeline"
	redsyncRedigo    subject = "redsync/redigo"

	failFast subject = "+failfast"
)

func (s subject) isRedsync() bool     { return strings.HasPrefix(string(s), "redsync/") }
func (s subject) isRueidisLock() bool { return strings.HasPrefix(string(s), string(rueidisLock)) }
func (s subject) isFailFast() bool    { return strings.HasSuffix(string(s), string(failFast)) }

// site is all that one client needs to know. It reaches workers as JSON.
type site struct {
	Subject         subject
	Addresses       []string
	Prefix          string
	Callers         int // of this client
	CountRoundTrips bool
	dial            func(ctx context.Context, network, address string) (net.Conn, error)
}

// ourOptions leaves every setting that bears on a measurement at its default.
var ourOptions = []quorum.Option{quorum.WithLogger(slog.New(slog.DiscardHandler))}

func (s site) nodes() bench.Nodes {
	return bench.Nodes{Addresses: s.Addresses, Prefix: s.Prefix, Dial: s.dial, Options: ourOptions}
}

// poolSize leaves room for the requests that fail-fast leaves behind.
func (s site) poolSize() int { return 2*s.Callers + 8 }

// lockName puts a peer's keys under the prefix, as ours are, to be deleted with it.
func (s site) lockName(name string) string {
	if s.Subject == ours || s.Subject.isRueidisLock() {
		return name
	}
	return s.Prefix + name
}

func openSite(s site) (bench.Subject, error) {
	if s.dial == nil {
		s.dial = new(net.Dialer).DialContext
	}
	switch {
	case s.Subject == ours:
		return openOurs(s)
	case s.Subject.isRedsync():
		return openRedsync(s)
	case s.Subject.isRueidisLock():
		return openRueidisLock(s)
	case s.Subject == bsmLock, s.Subject == bsmPipelined:
		return openBSMLock(s)
	case s.Subject == etcdMutex:
		return openEtcd(s)
	case s.Subject == localMutex:
		return localSubject{}, nil
	}
	return nil, fmt.Errorf("unknown subject %q", s.Subject)
}

func openOurs(s site) (bench.Subject, error) {
	var options []quorum.Option
	if s.CountRoundTrips {
		options = append(options, bench.CountRoundTrips())
	}
	client, err := s.nodes().Client(options...)
	return bench.Quorumlock{Client: client}, err
}

// localSubject is one lock for the whole process: the most that any lock can do.
type localSubject struct{}

var localLock = semaphore.NewWeighted(1)

func (localSubject) Close() error { return nil }

func (localSubject) Acquire(ctx context.Context, _ string) (bench.Lock, error) {
	return releaser(func(context.Context) error {
		localLock.Release(1)
		return nil
	}), localLock.Acquire(ctx, 1)
}

// releaser is a function as a bench.Lock.
type releaser func(context.Context) error

func (r releaser) Release(ctx context.Context) error { return r(ctx) }
