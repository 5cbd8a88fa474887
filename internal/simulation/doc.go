// Package simulation drives the real client and the real Lua through faults, on
// in-memory nodes and the fake clock of testing/synctest. It has only tests.
//
//	go test ./internal/simulation
//	go test ./internal/simulation -v -run Schedules -schedules 10000 -timeout 0
//	go test ./internal/simulation -v -run Schedules -seed 42 -count 20
//	go test ./internal/simulation -v -run Mutants -mutants -timeout 0
//
// The third replays one schedule with its trace. The fourth breaks each rule in
// a copy of the source, and expects its test to fail.
//
// A seed fixes the nodes, the clocks, the latencies, the callers' programs and
// the faults. It does not fix the client's own jitter and ids, or the order of
// goroutines within one instant, so a failure may need a few runs to recur. It
// prints every request and reply for that reason.
//
// Read schedule_test.go first, then run_test.go, faults_test.go, calls_test.go
// and ledger_test.go (the checks). designs_test.go stages one counterexample
// for each wrong design in docs/protocol.md.
package simulation
