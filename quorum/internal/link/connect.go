package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/quorum/internal/pace"
	"github.com/quorumlock/quorumlock/script"
)

// silence is a node that did not answer in time.
type silence time.Duration

func (s silence) Error() string { return fmt.Sprintf("no reply within %v", time.Duration(s)) }

// Run serves the link until ctx ends, then fails what is left.
func (l *Link) Run(ctx context.Context) {
	defer l.lingerTimer.Stop()
	defer l.goDown(ErrClosed)
	backoff := pace.Backoff{First: 5 * time.Millisecond, Limit: 250 * time.Millisecond}
	for l.awaitWork(ctx) {
		s, err := l.connect(ctx)
		if err == nil {
			err = s.serve(ctx)
			_, silent := errors.AsType[silence](err)
			l.requeue(s, err)
			// A connection that worked and then broke, or a flushed script
			// cache, says little about the node: try again at once.
			if !silent && s.answered {
				backoff.Reset()
				continue
			}
		}
		if ctx.Err() != nil {
			return
		}
		l.Listener.Failed(l.Node, err)
		l.goDown(err)
		pace.Sleep(ctx, backoff.Next())
	}
}

func (l *Link) awaitWork(ctx context.Context) bool {
	for ctx.Err() == nil {
		l.mu.Lock()
		work := slices.ContainsFunc(l.queue, func(r Request) bool { return l.down == nil || r.NodeStep != nil })
		l.mu.Unlock()
		if work {
			return true
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
		}
	}
	return false
}

// connect has the node report before any step runs, so that a server that was
// replaced or misconfigured meanwhile is never counted.
func (l *Link) connect(ctx context.Context) (*session, error) {
	s := &session{link: l}
	var report *script.Report
	conn, err := l.dial(ctx, func(conn redis.Conn) error {
		command, args := l.Space.Node(script.Probe())
		start := time.Now()
		reply, err := conn.Do(command, args...)
		if err != nil {
			return err
		}
		s.fastest = time.Since(start)
		report, err = script.ParseReport(reply)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.conn = conn
	l.mu.Lock()
	l.session, l.down = s, nil
	l.mu.Unlock()
	l.Listener.Reported(l.Node, report)
	return s, nil
}

func (l *Link) dial(ctx context.Context, greet func(redis.Conn) error) (endpoint.Conn, error) {
	// Connecting takes up to six round trips, with TLS and a password.
	limit := 2 * l.Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, silence(limit))
	defer cancel()
	return l.Dialer.Dial(ctx, l.Endpoint, greet)
}

// requeue puts a dead session's unanswered steps back, in order and ahead of
// the rest, so that no acquire overtakes its own release. Lock steps can be
// repeated; node steps that write are left to their caller.
func (l *Link) requeue(s *session, err error) {
	var again, failed []Request
	l.mu.Lock()
	for _, b := range s.flight {
		for _, r := range b.requests {
			if r.NodeStep != nil && !r.NodeStep.OnlyReads() || r.resent && !r.isCleanup() {
				failed = append(failed, r)
				continue
			}
			r.resent = true
			again = append(again, r)
		}
	}
	l.queue, l.session = append(again, l.queue...), nil
	l.mu.Unlock()
	l.fail(failed, err)
}

// goDown fails every request, keeping clean-up for the next connection.
func (l *Link) goDown(err error) {
	now := time.Now()
	l.mu.Lock()
	l.promote(len(l.lingering))
	failed := l.queue
	l.queue, l.down = nil, err
	clear(l.raises)
	for _, r := range failed {
		if r.KeepUntil.After(now) {
			r.Caller = nil
			l.queue = append(l.queue, r)
		}
	}
	l.checkDrained()
	l.mu.Unlock()
	l.fail(failed, err)
}
