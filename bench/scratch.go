package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/quorum"
	"github.com/quorumlock/quorumlock/script"
)

const bootstrapLimit = 30 * time.Second

// Scratch is a deployment under a fresh prefix. It shares no lock, counter or
// member set with anything else on its nodes.
type Scratch struct {
	Prefix string
	nodes  Nodes
}

// NewScratch bootstraps a fresh prefix and waits until every node serves it.
func NewScratch(ctx context.Context, nodes Nodes) (*Scratch, error) {
	s := &Scratch{Prefix: "quorumlock-bench:" + rand.Text()[:10] + ":", nodes: nodes}
	client, err := nodes.Client(quorum.WithPrefix(s.Prefix))
	if err != nil {
		return nil, err
	}
	// A node that will not let us clean up must not be written to.
	if err := s.delete(); err != nil {
		return nil, errors.Join(fmt.Errorf("every node must be up and allow SCAN and DEL: %w", err), client.Close())
	}
	ctx, cancel := context.WithTimeout(ctx, bootstrapLimit)
	defer cancel()
	if err = client.Bootstrap(ctx); err == nil {
		err = client.WaitServing(ctx)
	}
	if err = errors.Join(err, client.Close()); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close deletes every key under the prefix. Close its clients first, or they
// will take that for a fault and restore the nodes.
func (s *Scratch) Close() error {
	if err := s.delete(); err != nil {
		return fmt.Errorf("delete the key %s by hand, which alone has no TTL, on %w", s.metaKey(), err)
	}
	return nil
}

func (s *Scratch) metaKey() string { return script.NewSpace(s.Prefix).MetaKey() }

// delete takes no context, because it matters most after a cancellation.
func (s *Scratch) delete() error {
	errs := make([]error, len(s.nodes.Addresses))
	var nodes sync.WaitGroup
	for index, address := range s.nodes.Addresses {
		nodes.Go(func() {
			conn, err := s.nodes.connect(context.Background(), address)
			if errs[index] = err; err != nil {
				return
			}
			defer conn.Abort()
			if err := s.deleteOn(conn.Conn.Conn); err != nil {
				errs[index] = fmt.Errorf("%s: %w", conn.name, err)
			}
		})
	}
	nodes.Wait()
	return errors.Join(errs...)
}

func (s *Scratch) deleteOn(conn redis.Conn) error {
	// The meta key goes first: without it a late request writes nothing.
	keys, cursor := []any{s.metaKey()}, ""
	for {
		if len(keys) > 0 {
			if _, err := redis.DoWithTimeout(conn, commandTimeout, "DEL", keys...); err != nil {
				return err
			}
		}
		switch cursor {
		case "0":
			return nil
		case "":
			cursor = "0"
		}
		page, err := redis.Values(redis.DoWithTimeout(conn, commandTimeout, "SCAN", cursor, "MATCH", s.Prefix+"*", "COUNT", 1000))
		if err != nil {
			return err
		}
		keys = nil
		if _, err := redis.Scan(page, &cursor, &keys); err != nil {
			return err
		}
	}
}
