package chaos

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/chaos/history"
	"github.com/quorumlock/quorumlock/fencing"
)

func TestRecorderChecksEveryGrantInBoundedPieces(t *testing.T) {
	const callers, each = 4, 6000
	r, l := newRecorder(1000), newLock("a", Workload{})
	var clock atomic.Int64
	var group sync.WaitGroup
	for range callers {
		group.Go(func() {
			for range each {
				r.during(t.Context(), l, func(context.Context) (history.Grant, bool) {
					requested, token := clock.Add(1), clock.Add(1)
					return history.Grant{Requested: time.Duration(requested), Token: fencing.Token(token), Granted: time.Duration(clock.Add(1))}, true
				})
			}
		})
	}
	group.Wait()
	if len(l.pending) >= r.pieceSize || len(r.shown) != shownGrants {
		t.Errorf("%d grants pending and %d shown", len(l.pending), len(r.shown))
	}
	r.check(l)
	verdict := r.checker.Verdict(history.Run{})
	if tokens := verdict.Property(history.Tokens); verdict.Totals.Grants != callers*each || tokens.Status != history.Pass {
		t.Errorf("%d grants checked: %+v", verdict.Totals.Grants, tokens)
	}
}
