package chaos

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"
)

var (
	redlockExtend  = redis.NewScript(1, `return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2]) or 0`)
	redlockRelease = redis.NewScript(1, `return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0`)
)

// PlainRedlock returns the control: the published Redlock algorithm, used with
// care. It sets a random value on a majority, allows for the time taken and for
// clock drift, retries after 50 to 250 ms, renews each third of the TTL, and
// deletes only its own value. It has no tokens, and every mode is exclusive.
func PlainRedlock() Subject { return redlockSubject{} }

type redlockSubject struct{}

func (redlockSubject) Name() string                           { return "plain-redlock" }
func (redlockSubject) Prepare(context.Context, Process) error { return nil }

func (redlockSubject) Connect(process Process) (Locker, error) {
	r := &redlock{Process: process}
	for _, addr := range process.Addrs {
		r.pools = append(r.pools, &redis.Pool{MaxIdle: 64, DialContext: func(ctx context.Context) (redis.Conn, error) {
			return redis.DialContext(ctx, "tcp", addr, redis.DialContextFunc(process.Dial))
		}})
	}
	return r, nil
}

type redlock struct {
	Process
	pools []*redis.Pool
}

func (r *redlock) Acquire(ctx context.Context, request Request) (Lease, error) {
	for {
		lease := &redlockLease{redlock: r, key: request.Lock, value: cryptorand.Text()}
		if lease.claim(lease.set) {
			stop := lease.keepRenewing()
			return Lease{Valid: lease.valid, Release: func(context.Context) error {
				stop()
				lease.onMajority(lease.script(redlockRelease))
				return nil
			}}, nil
		}
		lease.onMajority(lease.script(redlockRelease))
		if !sleep(ctx, 50*time.Millisecond+rand.N(200*time.Millisecond)) {
			return Lease{}, ctx.Err()
		}
	}
}

func (r *redlock) Close() error {
	var errs []error
	for _, pool := range r.pools {
		errs = append(errs, pool.Close())
	}
	return errors.Join(errs...)
}

type redlockLease struct {
	*redlock
	key, value string
	until      atomic.Pointer[time.Time]
}

func (l *redlockLease) valid() bool { return l.Now().Before(*l.until.Load()) }

// A redlockStep reports whether one node agreed.
type redlockStep func(context.Context, redis.Conn) bool

func (l *redlockLease) set(ctx context.Context, conn redis.Conn) bool {
	reply, _ := redis.String(redis.DoContext(conn, ctx, "SET", l.key, l.value, "NX", "PX", l.TTL.Milliseconds()))
	return reply == "OK"
}

func (l *redlockLease) script(script *redis.Script) redlockStep {
	return func(ctx context.Context, conn redis.Conn) bool {
		agreed, _ := redis.Bool(script.DoContext(ctx, conn, l.key, l.value, l.TTL.Milliseconds()))
		return agreed
	}
}

// claim sets or extends the key, and moves the validity on if that was in time.
func (l *redlockLease) claim(step redlockStep) bool {
	until := l.Now().Add(l.TTL - l.TTL/100 - 2*time.Millisecond)
	if !l.onMajority(step) || !l.Now().Before(until) {
		return false
	}
	l.until.Store(&until)
	return true
}

func (l *redlockLease) keepRenewing() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for sleep(ctx, l.TTL/3) && l.valid() {
			l.claim(l.script(redlockExtend))
		}
	})
	return func() {
		cancel()
		renewer.Wait()
	}
}

// onMajority gives the nodes a quarter of the TTL. The usual 5% would starve
// the control on a busy machine, at TTLs as short as a run's.
func (l *redlockLease) onMajority(step redlockStep) bool {
	ctx, cancel := context.WithTimeout(context.Background(), l.TTL/4)
	defer cancel()
	var agreed atomic.Int64
	var calls sync.WaitGroup
	for _, pool := range l.pools {
		calls.Go(func() {
			conn, err := pool.GetContext(ctx)
			if err != nil {
				return
			}
			defer conn.Close()
			if step(ctx, conn) {
				agreed.Add(1)
			}
		})
	}
	calls.Wait()
	return int(agreed.Load()) > len(l.pools)/2
}
