package stream

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type kernelTimer struct {
	fd   int
	file *os.File
}

var idleTimers sync.Pool

// sleepPrecisely waits on a timerfd, because an idle Go runtime on Linux rounds
// its own timers up to a whole millisecond. Out of descriptors, it settles for that.
func sleepPrecisely(d time.Duration) {
	if d > 0 && sleepOnKernelTimer(d) != nil {
		time.Sleep(d)
	}
}

func sleepOnKernelTimer(d time.Duration) error {
	timer, ok := idleTimers.Get().(*kernelTimer)
	if !ok {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		timer = &kernelTimer{fd, os.NewFile(uintptr(fd), "timerfd")}
	}
	defer idleTimers.Put(timer)
	if err := unix.TimerfdSettime(timer.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	_, err := timer.file.Read(make([]byte, 8))
	return err
}
