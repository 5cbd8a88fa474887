package otelquorum_test

import (
	"context"
	"log"

	"github.com/quorumlock/quorumlock/otelquorum"
	"github.com/quorumlock/quorumlock/quorum"
)

func ExampleNewObserver() {
	observe, err := otelquorum.NewObserver() // to the global meter and tracer providers
	if err != nil {
		log.Fatal(err)
	}
	client, err := quorum.New([]string{"lock-a", "lock-b", "lock-c"}, quorum.WithObserver(observe))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}

// An observer is a plain function, so one of your own can wrap the adapter.
func ExampleNewObserver_combined() {
	toOpenTelemetry, err := otelquorum.NewObserver()
	if err != nil {
		log.Fatal(err)
	}
	observer := quorum.WithObserver(func(ctx context.Context, event quorum.Event) {
		toOpenTelemetry(ctx, event)
		if event.Kind == quorum.EventAcquire && event.Duration.Seconds() > 5 {
			log.Printf("waited %v for %q", event.Duration, event.Name)
		}
	})
	client, err := quorum.New([]string{"lock-a", "lock-b", "lock-c"}, observer)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}
