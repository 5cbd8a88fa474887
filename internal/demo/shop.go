package demo

import (
	"context"
	"errors"
	"time"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

// checkout is the time between a sale's read and its write.
const checkout = 5 * time.Millisecond

var errSoldOut = errors.New("sold out")

type guardFunc func(resource string, token fencing.Token, access func() error) error

// shop stands for a database. Reads are fenced as well as writes, or a stale
// write could land between its successor's read and write.
type shop struct {
	guard guardFunc
	stock int
}

func (s *shop) read(token fencing.Token) (stock int, err error) {
	err = s.guard(lockName, token, func() error {
		stock = s.stock
		return nil
	})
	return stock, err
}

func (s *shop) write(token fencing.Token, stock int) error {
	return s.guard(lockName, token, func() error {
		s.stock = stock
		return nil
	})
}

// seller stands for a process. It counts its sales apart from the shop.
type seller struct {
	name    string
	client  *quorum.Client
	process *cluster.Client
	sold    int
}

// sellOne makes one sale under the lock, and returns the token that it had.
func (s *seller) sellOne(ctx context.Context, shop *shop) (token fencing.Token, err error) {
	// On a busy machine a lease can really be lost, before the sale or after it.
	for before := s.sold; s.sold == before; {
		err := s.client.Do(ctx, lockName, func(_ context.Context, lease *quorum.Lease) error {
			token = lease.Token()
			seen, err := shop.read(token)
			if err != nil {
				return err
			}
			time.Sleep(checkout)
			return s.sell(shop, token, seen)
		})
		if err != nil && !errors.Is(err, quorum.ErrLost) && !errors.Is(err, fencing.ErrStale) {
			return 0, err
		}
	}
	return token, nil
}

// sell finishes a sale, given the stock that was read.
func (s *seller) sell(shop *shop, token fencing.Token, seen int) error {
	if seen == 0 {
		return errSoldOut
	}
	if err := shop.write(token, seen-1); err != nil {
		return err
	}
	s.sold++
	return nil
}
