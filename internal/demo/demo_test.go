package demo

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/fencing"
)

func TestTheCountPassesOnlyWithAGuard(t *testing.T) {
	var mu sync.Mutex
	unguarded := func(_ string, _ fencing.Token, access func() error) error {
		mu.Lock()
		defer mu.Unlock()
		return access()
	}
	synctest.Test(t, func(t *testing.T) {
		config := cluster.Config{Nodes: 5, InMemory: true}
		var out strings.Builder
		if err := run(t.Context(), &out, config, new(fencing.Guard).Do); err != nil {
			t.Errorf("with a guard: %v\n%s", err, &out)
		}
		out.Reset()
		err := run(t.Context(), &out, config, unguarded)
		if err == nil || !strings.Contains(err.Error(), "101 of 100") || strings.Contains(out.String(), "OK") {
			t.Errorf("without one: %v\n%s", err, &out)
		}
	})
}
