// Package bench measures the latency and throughput of a distributed lock.
//
// [Run] puts a [Load] on any [Subject], in a closed loop or at a fixed rate,
// and [RunProcesses] does so from several processes. [Probe] measures the
// network under the lock.
package bench
