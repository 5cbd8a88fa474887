package main

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// cpuTime is the processor time, in seconds, that this process and the Redis
// servers have used.
type cpuTime struct {
	client, servers float64
	at              time.Time
}

func (a *arena) cpuTime() (cpuTime, error) {
	own, err := (&process.Process{Pid: int32(os.Getpid())}).Times()
	if err != nil {
		return cpuTime{}, err
	}
	total := cpuTime{client: own.User + own.System, at: time.Now()}
	for _, node := range a.nodes.Nodes() {
		for _, name := range []string{"used_cpu_user", "used_cpu_sys"} {
			text, err := infoField(node, "cpu", name)
			if err != nil {
				return cpuTime{}, err
			}
			seconds, err := strconv.ParseFloat(text, 64)
			if err != nil {
				return cpuTime{}, err
			}
			total.servers += seconds
		}
	}
	return total, nil
}

// coresDuring returns how many cores this process and the servers kept busy
// while wait ran.
func (a *arena) coresDuring(wait func()) (client, servers float64, err error) {
	before, err := a.cpuTime()
	if err != nil {
		return 0, 0, err
	}
	wait()
	after, err := a.cpuTime()
	elapsed := after.at.Sub(before.at).Seconds()
	return (after.client - before.client) / elapsed, (after.servers - before.servers) / elapsed, err
}

// liveBytes returns the heap and the stacks that are in use.
func liveBytes() float64 {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}
