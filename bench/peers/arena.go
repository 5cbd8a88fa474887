package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/bench"
	"github.com/quorumlock/quorumlock/chaos/cluster"
)

const (
	nodeCount   = 5
	settleLimit = 30 * time.Second
)

// arena is the servers that all subjects share.
type arena struct {
	*options
	nodes    *cluster.Cluster
	progress io.Writer
}

func newArena(o *options, cases []benchCase, progress io.Writer) (*arena, error) {
	if slices.ContainsFunc(cases, func(c benchCase) bool { return slices.Contains(c.subjects, etcdMutex) }) {
		if _, err := exec.LookPath(o.etcd); err != nil {
			return nil, fmt.Errorf("%w; install it, or leave it out with -subjects 'lock|redsync'", err)
		}
	}
	nodes, err := cluster.Start(cluster.Config{Nodes: nodeCount, RedisServer: o.redisServer})
	return &arena{o, nodes, progress}, err
}

func (a *arena) runCases(ctx context.Context, cases []benchCase) (*report, error) {
	r := &report{Cores: runtime.NumCPU(), Go: runtime.Version(), Duration: a.duration, Rounds: a.rounds}
	var err error
	if r.Server, err = infoField(a.nodes.Node(0), "server", "(?:redis|valkey)_version"); err != nil {
		return r, err
	}
	for _, c := range cases {
		samples := samples{}
		rounds := a.rounds
		if c.once {
			rounds = 1
		}
		for round := range rounds {
			for _, s := range rotated(c.subjects, round, rounds) {
				if s == etcdMutex && round > 0 {
					continue // it is slow to start and to drain, and no target depends on it
				}
				sample, err := a.trial(ctx, c, s)
				if err != nil {
					return r, fmt.Errorf("%s, %s: %w", c.name, s, err)
				}
				samples[s] = append(samples[s], sample)
				fmt.Fprintf(a.progress, "%-14s %d/%d  %-38s %s\n", c.name, round+1, rounds, s, sample.brief(c.columns))
			}
		}
		r.add(c, samples)
	}
	return r, nil
}

// rotated spreads each subject's turns over the whole order.
func rotated(subjects []subject, round, rounds int) []subject {
	first := round * max(len(subjects)/rounds, 1) % len(subjects)
	return slices.Concat(subjects[first:], subjects[:first])
}

// trial measures one subject once, with new clients under a new prefix, and
// returns when nothing of it is left.
func (a *arena) trial(ctx context.Context, c benchCase, s subject) (result *sample, err error) {
	goroutines := runtime.NumGoroutine()
	where := site{Subject: s, Addresses: a.nodes.Addrs()[:c.nodes]}
	scratch, err := bench.NewScratch(ctx, where.nodes())
	if err != nil {
		return nil, err
	}
	where.Prefix = scratch.Prefix
	stopEtcd := func() error { return nil }
	if s == etcdMutex {
		members, err := startEtcd(ctx, a.etcd)
		if err != nil {
			return nil, err
		}
		where.Addresses, stopEtcd = []string{members.leader}, members.close
	}
	runtime.GC()
	pprof.Do(ctx, pprof.Labels("case", c.name, "subject", string(s)), func(ctx context.Context) {
		result, err = c.measure(ctx, a, where)
	})
	if err = errors.Join(err, stopEtcd(), a.nodes.Heal()); err != nil {
		return nil, err
	}
	return result, errors.Join(a.settle(ctx, goroutines), scratch.Close())
}

// settle waits out stragglers, such as the requests that fail-fast does not
// wait for. A server sees a connection close only after it ran all that came
// before, so one with no other connection has no work left.
func (a *arena) settle(ctx context.Context, goroutines int) error {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	if err := poll(ctx, func() (bool, error) { return runtime.NumGoroutine() <= goroutines, nil }); err != nil {
		return fmt.Errorf("%d goroutines are left: %w", runtime.NumGoroutine()-goroutines, err)
	}
	for _, node := range a.nodes.Nodes() {
		if err := poll(ctx, func() (bool, error) {
			clients, err := infoField(node, "clients", "connected_clients")
			return clients == "1", err
		}); err != nil {
			return fmt.Errorf("connections to %s are left: %w", node.Addr(), err)
		}
	}
	return nil
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// infoField returns the last field of INFO whose name matches.
func infoField(node *cluster.Node, section, name string) (string, error) {
	info, err := redis.String(node.Do("INFO", section))
	if err != nil {
		return "", err
	}
	found := regexp.MustCompile(`(?s).*\n` + name + `:(\S*)`).FindStringSubmatch(info)
	if found == nil {
		return "", fmt.Errorf("INFO %s has no %s", section, name)
	}
	return found[1], nil
}
