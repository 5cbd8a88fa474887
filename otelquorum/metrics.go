package otelquorum

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/quorumlock/quorumlock/quorum"
)

// secondsBounds reach from a round trip on loopback to a hold of an hour. The
// SDK's default bounds are meant for milliseconds.
var secondsBounds = []float64{
	.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600,
}

var nodeStates = []quorum.NodeState{
	quorum.NodeServing, quorum.NodeCooling, quorum.NodeRecovering, quorum.NodeUnreachable, quorum.NodeRefused,
}

type metrics struct {
	wait, hold, renewal, reply metric.Float64Histogram
	losses                     metric.Int64Counter
	leases                     metric.Int64UpDownCounter

	states sync.Map // a node's address to its quorum.NodeState
	labels sync.Map // an attribute.KeyValue to its options, which are costly to build
}

func newMetrics(meter metric.Meter) (*metrics, error) {
	var failures []error
	seconds := func(name, description string) metric.Float64Histogram {
		histogram, err := meter.Float64Histogram(name, metric.WithDescription(description),
			metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(secondsBounds...))
		failures = append(failures, err)
		return histogram
	}
	m := &metrics{
		wait:    seconds("quorumlock.wait.duration", "Time from asking for a lock to its grant or refusal."),
		hold:    seconds("quorumlock.hold.duration", "Time from a grant to its release or loss."),
		renewal: seconds("quorumlock.renewal.duration", "Time for a majority to renew a lease."),
		reply:   seconds("quorumlock.node.duration", "Time for a node to answer a batch."),
	}
	var lossesErr, leasesErr error
	m.losses, lossesErr = meter.Int64Counter("quorumlock.leases.lost",
		metric.WithDescription("Leases that ended before their release."), metric.WithUnit("{lease}"))
	m.leases, leasesErr = meter.Int64UpDownCounter("quorumlock.leases.active",
		metric.WithDescription("Leases held now."), metric.WithUnit("{lease}"))
	_, statesErr := meter.Int64ObservableGauge("quorumlock.node.state",
		metric.WithDescription("1 for the state that a node is in, and 0 for the others."), metric.WithInt64Callback(m.observeStates))
	if err := errors.Join(append(failures, lossesErr, leasesErr, statesErr)...); err != nil {
		return nil, err
	}
	// An alert on the first loss needs a zero before it.
	m.losses.Add(context.Background(), 0)
	return m, nil
}

func (m *metrics) record(ctx context.Context, event quorum.Event) {
	seconds := event.Duration.Seconds()
	switch event.Kind {
	case quorum.EventAcquire:
		m.wait.Record(ctx, seconds, m.label(outcomeKey.String(string(outcomeOf(event))))...)
		if event.Err == nil {
			m.leases.Add(ctx, 1)
		}
	case quorum.EventRelease, quorum.EventLost:
		end := outcomeOf(event)
		m.hold.Record(ctx, seconds, m.label(outcomeKey.String(string(end)))...)
		m.leases.Add(ctx, -1)
		if end == lost {
			m.losses.Add(ctx, 1)
		}
	case quorum.EventRenew:
		m.renewal.Record(ctx, seconds)
	case quorum.EventNodeReply:
		m.reply.Record(ctx, seconds, m.label(nodeKey.String(event.Node))...)
	case quorum.EventNodeState:
		m.states.Store(event.Node, event.State)
	}
}

func (m *metrics) label(pair attribute.KeyValue) []metric.RecordOption {
	if known, ok := m.labels.Load(pair); ok {
		return known.([]metric.RecordOption)
	}
	options := []metric.RecordOption{metric.WithAttributes(pair)}
	m.labels.Store(pair, options)
	return options
}

func (m *metrics) observeStates(_ context.Context, gauge metric.Int64Observer) error {
	for node, current := range m.states.Range {
		for _, state := range nodeStates {
			var value int64
			if current == state {
				value = 1
			}
			gauge.Observe(value, metric.WithAttributes(nodeKey.String(node.(string)), stateKey.String(string(state))))
		}
	}
	return nil
}
