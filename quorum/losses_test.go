package quorum_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/quorum"
)

// stuckHandler blocks on warnings, as a log on a full pipe does.
type stuckHandler struct {
	slog.Handler
	freed chan struct{}
}

func (stuckHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (h stuckHandler) Handle(context.Context, slog.Record) error {
	<-h.freed
	return nil
}

func TestBlockedLogDoesNotStopRenewals(t *testing.T) {
	onFakeClock(t, func(t *testing.T, d *deployment) {
		log := stuckHandler{slog.DiscardHandler, make(chan struct{})}
		defer close(log.freed)
		p := d.plainClient(quorum.WithLogger(slog.New(log)), quorum.WithTTL(time.Second))
		lost := need(p.Acquire(d.ctx, "fixed", quorum.WithoutRenewal()))(t)
		kept := need(p.Acquire(d.ctx, job))(t)
		time.Sleep(3 * time.Second)
		wantKinds(t, lost.Err(), quorum.ErrLost)
		must(t, kept.Err())
	})
}
