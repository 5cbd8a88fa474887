package chaos_test

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/quorumlock/quorumlock/chaos"
	"github.com/quorumlock/quorumlock/fencing"
)

// A workload of your own, under a scenario of your own.
func ExampleRun() {
	ctx := context.Background()

	var guard fencing.Guard
	var balance int64
	var deposits atomic.Int64
	account := chaos.Workload{
		Name: "account",
		Section: func(_ context.Context, s *chaos.Section) error {
			var seen int64
			if err := guard.Do(s.Lock, s.Token, func() error { seen = balance; return nil }); err != nil {
				return err
			}
			if err := s.Work(); err != nil { // a fault aimed at the holder strikes here
				return err
			}
			return guard.Do(s.Lock, s.Token, func() error { balance = seen + 1; deposits.Add(1); return nil })
		},
		Check: func(context.Context) error {
			if balance != deposits.Load() {
				return fmt.Errorf("%d deposits left a balance of %d", deposits.Load(), balance)
			}
			return nil
		},
	}
	result, err := chaos.Run(ctx, chaos.Config{
		Workloads: []chaos.Workload{account},
		// However slow the machine, go on until there is enough to judge.
		Duration: time.Minute, UntilGrants: 100, UntilFaults: 2,
		Scenario: []chaos.Fault{
			{Kind: chaos.Pause, At: time.Second, For: time.Second, Client: chaos.Holder},
			{Kind: chaos.RestartEmpty, At: 1500 * time.Millisecond, Nodes: []int{0, 3}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Verdict.Status, result.Err())
	// Output: pass <nil>
}
