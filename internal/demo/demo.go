// Package demo sells stock under the lock, on embedded nodes, while things break.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorumlock/quorumlock/chaos"
	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

const (
	lockName = "stock:42"
	items    = 50
	sellers  = 3
	ttl      = time.Second
	patience = time.Minute
)

// Run tells the story to w as it happens. It fails if any part of it is untrue.
func Run(ctx context.Context, w io.Writer) error {
	var guard fencing.Guard
	return run(ctx, w, cluster.Config{Nodes: 5}, guard.Do)
}

func run(ctx context.Context, w io.Writer, config cluster.Config, guard guardFunc) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	nodes, err := cluster.Start(config)
	if err != nil {
		return err
	}
	defer nodes.Close()

	d := demo{out: w, nodes: nodes, shop: shop{guard: guard, stock: items}}
	for i := range sellers {
		process := nodes.NewClient()
		client, err := quorum.New(nodes.Addrs(), quorum.WithTTL(ttl), quorum.WithLogger(slog.New(slog.DiscardHandler)),
			quorum.WithDialer(process.Dial), quorum.WithClock(process.Now))
		if err != nil {
			return err
		}
		defer client.Close()
		d.sellers = append(d.sellers, &seller{name: string(rune('A' + i)), client: client, process: process})
	}
	// Every node must serve, or the loss of two could leave no majority.
	admin := nodes.NewClient()
	if err := chaos.Quorumlock().Prepare(ctx, chaos.Process{Addrs: nodes.Addrs(), Dial: admin.Dial, Now: admin.Now, TTL: ttl}); err != nil {
		return err
	}

	fmt.Fprintf(w, "%d sellers share %d items. Each sale reads the stock and writes it back, under\n"+
		"the lock %q on %d embedded Redis nodes.\n", sellers, items, lockName, config.Nodes)
	for _, scene := range []func(context.Context) error{d.grant, d.loseNodes, d.pauseHolder, d.count} {
		if err := scene(ctx); err != nil {
			return fmt.Errorf("the demo failed: %w", err)
		}
	}
	fmt.Fprintln(w, "\nNext: 'quorumlock chaos' breaks much more, and 'quorumlock run --help' locks a job.")
	return nil
}

type demo struct {
	out     io.Writer
	nodes   *cluster.Cluster
	sellers []*seller
	shop    shop
}

func (d *demo) heading(text string) { fmt.Fprintf(d.out, "\n%s\n", text) }

func (d *demo) sayf(format string, args ...any) { fmt.Fprintf(d.out, "   "+format+"\n", args...) }

func (d *demo) grant(ctx context.Context) error {
	d.heading("1. Each grant has a larger fencing token than the one before")
	var last fencing.Token
	for _, s := range d.sellers {
		token, err := s.sellOne(ctx, &d.shop)
		if err != nil {
			return err
		}
		if token <= last {
			return fmt.Errorf("token %v came after %v", token, last)
		}
		last = token
		d.sayf("%s gets the lock with token %v and sells one: %d left.", s.name, token, d.shop.stock)
	}
	return d.rush(ctx, 4)
}

func (d *demo) loseNodes(ctx context.Context) error {
	d.heading("2. Two nodes crash, and sales go on")
	if err := errors.Join(d.nodes.Node(0).Kill(), d.nodes.Node(1).Kill()); err != nil {
		return err
	}
	health, err := d.sellers[0].client.Health(ctx)
	// With no node to spare, a stall of the machine looks like an outage.
	for errors.Is(err, quorum.ErrNoQuorum) && ctx.Err() == nil {
		time.Sleep(ttl / 10)
		health, err = d.sellers[0].client.Health(ctx)
	}
	if err != nil {
		return err
	}
	var states []string
	for _, node := range health {
		states = append(states, string(node.State))
	}
	d.sayf("Nodes: %s.", strings.Join(states, ", "))
	return d.rush(ctx, 5)
}

func (d *demo) pauseHolder(ctx context.Context) error {
	d.heading("3. A holder is paused past its lease, and the guard refuses its write")
	sleeper, successor := d.sellers[0], d.sellers[1]
	lease, err := sleeper.client.Acquire(ctx, lockName)
	if err != nil {
		return err
	}
	seen, err := d.shop.read(lease.Token())
	if err != nil {
		return err
	}
	sleeper.process.Pause()
	defer sleeper.process.Resume()
	d.sayf("%s gets token %v, reads a stock of %d, and freezes.", sleeper.name, lease.Token(), seen)

	token, err := successor.sellOne(ctx, &d.shop)
	if err != nil {
		return err
	}
	d.sayf("%s's lease of %v runs out.", sleeper.name, ttl)
	d.sayf("%s gets token %v and sells one: %d left.", successor.name, token, d.shop.stock)

	sleeper.process.Resume()
	d.sayf("%s wakes and writes a stock of %d, which would sell the same item twice.", sleeper.name, seen-1)
	switch err := sleeper.sell(&d.shop, lease.Token(), seen); {
	case errors.Is(err, fencing.ErrStale):
		d.sayf("The guard refuses it: its token is older than %s's.", successor.name)
	case err != nil:
		return err
	default:
		d.sayf("The write went through.") // and the count will show it
	}
	return nil
}

func (d *demo) count(ctx context.Context) error {
	d.heading("4. The sellers sell out, and the count is checked")
	if err := d.rush(ctx, items); err != nil {
		return err
	}
	sold := 0
	var receipts []string
	for _, s := range d.sellers {
		sold += s.sold
		receipts = append(receipts, fmt.Sprintf("%s %d", s.name, s.sold))
	}
	d.sayf("Receipts: %s.", strings.Join(receipts, ", "))
	if sold != items || d.shop.stock != 0 {
		return fmt.Errorf("%d of %d items were sold, and %d are left", sold, items, d.shop.stock)
	}
	d.sayf("OK: exactly %d of %d items were sold.", sold, items)
	return nil
}

// rush has the sellers compete until each has sold its share or none is left.
func (d *demo) rush(ctx context.Context, share int) error {
	before := d.shop.stock
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range d.sellers {
		group.Go(func() error {
			for range share {
				if _, err := s.sellOne(ctx, &d.shop); errors.Is(err, errSoldOut) {
					break
				} else if err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	d.sayf("All %d compete for the lock and sell %d: %d left.", sellers, before-d.shop.stock, d.shop.stock)
	return nil
}
