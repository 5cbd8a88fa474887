package otelquorum

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/quorumlock/quorumlock/quorum"
)

// recordSpan makes a span for a wait or a hold that has just ended, as a child
// of the span that asked for the lock.
func recordSpan(ctx context.Context, tracer trace.Tracer, event quorum.Event) {
	var name string
	switch event.Kind {
	case quorum.EventAcquire:
		name = "quorumlock.acquire"
	case quorum.EventRelease, quorum.EventLost:
		name = "quorumlock.hold"
	default:
		return
	}
	end := time.Now()
	_, span := tracer.Start(ctx, name, trace.WithTimestamp(end.Add(-event.Duration)))
	defer span.End(trace.WithTimestamp(end))
	if !span.IsRecording() {
		return
	}
	result := outcomeOf(event)
	span.SetAttributes(nameKey.String(exportable(event.Name)), outcomeKey.String(string(result)))
	if event.Token != 0 {
		span.SetAttributes(tokenKey.Int64(event.Token))
	}
	if event.Kind == quorum.EventAcquire {
		span.SetAttributes(roundTripsKey.Int(event.RoundTrips))
	}
	if result == lost || result == noQuorum || result == badConfiguration {
		span.SetStatus(codes.Error, exportable(event.Err.Error()))
	}
}

// exportable makes text valid UTF-8. A name can be any bytes, and OTLP drops a
// whole batch of spans for one bad string.
func exportable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
