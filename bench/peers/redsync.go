package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	goredispool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	redigopool "github.com/go-redsync/redsync/v4/redis/redigo"
	rueidispool "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"

	"github.com/quorumlock/quorumlock/bench"
)

var errNotUnlocked = errors.New("no majority unlocked")

// redsyncOptions is empty in a measurement, and lengthens timeouts in tests.
var redsyncOptions []redsync.Option

type redsyncSubject struct {
	sync    *redsync.Redsync
	options []redsync.Option
	closers []func() error
}

func openRedsync(s site) (bench.Subject, error) {
	r := &redsyncSubject{options: append([]redsync.Option{redsync.WithFailFast(s.Subject.isFailFast())}, redsyncOptions...)}
	var pools []redsyncredis.Pool
	for _, address := range s.Addresses {
		pool, err := r.connect(s, address)
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		pools = append(pools, pool)
	}
	r.sync = redsync.New(pools...)
	return r, nil
}

func (r *redsyncSubject) connect(s site, address string) (redsyncredis.Pool, error) {
	switch subject(strings.TrimSuffix(string(s.Subject), string(failFast))) {
	case redsyncRedigo:
		pool, err := s.redigoPool(address)
		if err != nil {
			return nil, err
		}
		r.closers = append(r.closers, pool.Close)
		return redigopool.NewPool(pool), nil
	case redsyncGoRedis, redsyncPipelined:
		client, err := s.goRedis(address)
		if err != nil {
			return nil, err
		}
		r.closers = append(r.closers, client.Close)
		return goredispool.NewPool(client.UniversalClient), nil
	default:
		option := s.rueidisOption(address)
		option.DisableCache = true
		client, err := rueidis.NewClient(option)
		if err != nil {
			return nil, err
		}
		r.closers = append(r.closers, func() error { client.Close(); return nil })
		return rueidispool.NewPool(rueidiscompat.NewAdapter(client)), nil
	}
}

func (r *redsyncSubject) Acquire(ctx context.Context, name string) (bench.Lock, error) {
	mutex := r.sync.NewMutex(name, r.options...)
	return redsyncLock{mutex}, mutex.LockContext(ctx)
}

func (r *redsyncSubject) Close() (err error) {
	for _, closeClient := range r.closers {
		err = errors.Join(err, closeClient())
	}
	return err
}

type redsyncLock struct{ mutex *redsync.Mutex }

func (l redsyncLock) Release(ctx context.Context) error {
	if ok, err := l.mutex.UnlockContext(ctx); !ok {
		return cmp.Or(err, errNotUnlocked)
	}
	return nil
}
