//go:build unix && !linux

package supervise

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const sharedClock = unix.CLOCK_MONOTONIC

func ownProgram() (string, error) { return os.Executable() }

func signalJob(s syscall.Signal) { _ = syscall.Kill(0, s) }

// Here the process group is the only hold on the command's descendants.
func bindDescendants(*syscall.SysProcAttr) error { return nil }
func (t *tree) strays(reach) []int               { return nil }
