// Package chaos breaks a lock on purpose and judges what happened.
//
// [Run] starts a cluster, drives a [Workload] through a [Subject] from several
// clients, injects each [Fault] of a scenario, heals everything, and checks the
// history. The zero [Config] is a 15-second mix of faults and workloads against
// quorumlock, on embedded nodes. [PlainRedlock] is the control, which should fail.
//
// The parts are packages of their own: chaostest gives a test a ready cluster
// and clients, cluster has the faults as direct calls, history is the checker,
// and report writes a [Result] as text, JSON or HTML.
package chaos
