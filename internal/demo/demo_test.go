package demo

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/fencing"
)

func TestTheCountFailsWithoutAGuard(t *testing.T) {
	var mu sync.Mutex
	unguarded := func(_ string, _ fencing.Token, access func() error) error {
		mu.Lock()
		defer mu.Unlock()
		return access()
	}
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		err := run(t.Context(), &out, cluster.Config{Nodes: 5, InMemory: true}, unguarded)
		if err == nil || !strings.Contains(err.Error(), "51 of 50") || strings.Contains(out.String(), "OK") {
			t.Errorf("%v\n%s", err, &out)
		}
	})
}
