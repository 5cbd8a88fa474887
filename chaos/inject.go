package chaos

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorumlock/quorumlock/chaos/history"
)

// ambush is a fault that waits for a holder.
type ambush struct {
	kind   FaultKind
	caught chan int      // the holder's client
	sprung chan struct{} // closed once the fault is in force
	over   chan struct{}
	// replaced, set by the holder, reports whether another has done its work since.
	replaced func() bool
}

// injectAll begins the faults in order, and returns when all have ended.
func (r *run) injectAll(ctx context.Context, scenario []Fault) error {
	inForce, ctx := errgroup.WithContext(ctx)
	var lateness time.Duration
	for _, fault := range scenario {
		if !r.waitUntil(ctx, fault.At+lateness) {
			return inForce.Wait()
		}
		if fault.Kind.ofNodes() && !r.claimNodes(ctx, fault.Nodes) {
			return inForce.Wait()
		}
		record := &history.Fault{Kind: string(fault.Kind), Nodes: fault.Nodes}
		r.faults = append(r.faults, record)
		ambush := &ambush{kind: fault.Kind, caught: make(chan int), sprung: make(chan struct{}), over: make(chan struct{})}
		clients, found := r.targets(ctx, fault, ambush)
		record.Start = r.elapsed()
		if !found {
			record.End, record.Text = record.Start, fmt.Sprintf("%s found no holder in Section.Work within %v", fault.Kind, r.config.RecoveryLimit)
			return inForce.Wait()
		}
		lateness = record.Start - fault.At
		text := fault.describe(clients, r.config)
		record.Text = text
		if !fault.Kind.ofNodes() {
			record.Clients = clients
		}
		inForce.Go(func() error { return r.inject(ctx, fault, record, ambush) })
		<-ambush.sprung
		r.report(text)
	}
	r.waitUntil(ctx, r.config.Duration)
	return inForce.Wait()
}

// waitUntil reports whether the run is to go on at that time.
func (r *run) waitUntil(ctx context.Context, at time.Duration) bool {
	for ctx.Err() == nil && !r.reachedTargets() {
		left := at - r.elapsed()
		if left <= 0 {
			return true
		}
		sleep(ctx, min(left, r.config.TTL))
	}
	return false
}

func (r *run) waitFor(ctx context.Context, happened func() bool, limit time.Duration) bool {
	for end := r.elapsed() + limit; !happened(); {
		if r.elapsed() >= end || !sleep(ctx, r.config.TTL/50) {
			return false
		}
	}
	return true
}

func (r *run) reachedTargets() bool {
	grants, faults := r.config.UntilGrants, r.config.UntilFaults
	return grants+faults > 0 && int(r.recorder.grants.Load()) >= grants && len(r.faults) >= max(faults, 1)
}

// claimNodes waits for the nodes' earlier faults to end.
func (r *run) claimNodes(ctx context.Context, nodes []int) bool {
	for _, node := range nodes {
		if r.nodeClaims[node].Acquire(ctx, 1) != nil {
			return false
		}
	}
	return true
}

func (r *run) targets(ctx context.Context, fault Fault, a *ambush) (clients []int, found bool) {
	switch fault.Client {
	case AllClients:
		return r.clientsExcept(nil), true
	case Holder:
		select {
		case r.ambushes <- a:
			return []int{<-a.caught}, true
		case <-time.After(r.config.RecoveryLimit):
		case <-ctx.Done():
		}
		return nil, false
	default:
		return []int{fault.Client}, true
	}
}

func (r *run) clientsExcept(excluded []int) (clients []int) {
	for client := range r.processes {
		if !slices.Contains(excluded, client) {
			clients = append(clients, client)
		}
	}
	return clients
}

func (r *run) inject(ctx context.Context, fault Fault, record *history.Fault, a *ambush) error {
	defer close(a.over)
	effect := r.effectOf(fault, record.Clients)
	err := effect.begin()
	record.End = r.elapsed()
	close(a.sprung)
	if err == nil {
		sleep(ctx, fault.For)
		// On a slow machine a fault could pass unnoticed. So one of links stays
		// until traffic meets it, and a pause past the TTL until there is a successor.
		record.Fired = r.waitFor(ctx, effect.fired, r.config.RecoveryLimit)
		if fault.Kind == Pause && fault.Client == Holder && fault.For > r.config.TTL {
			r.waitFor(ctx, a.replaced, 4*fault.For)
		}
		err = effect.end()
	}
	if !fault.Kind.instant() {
		record.End = r.elapsed()
	}
	if !fault.Kind.ofNodes() {
		fault.For = record.End - record.Start
		record.Text = fault.describe(record.Clients, r.config)
	}
	if fault.Kind.jumpsClocks() {
		record.ClocksWrongUntil = record.End + r.config.TTL + fault.Amount.Abs()
	}
	if fault.Kind.ofNodes() {
		for _, node := range fault.Nodes {
			r.nodeClaims[node].Release(1)
		}
	}
	if err != nil {
		return fmt.Errorf("injecting %s: %w", fault.Kind, err)
	}
	return nil
}
