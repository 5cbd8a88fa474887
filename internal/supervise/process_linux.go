package supervise

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const sharedClock = unix.CLOCK_BOOTTIME

// ownProgram works even if an upgrade has replaced the file.
func ownProgram() (string, error) { return "/proc/self/exe", nil }

// bindDescendants makes orphans this process's children, so that strays finds
// them, and makes the command die with this process.
func bindDescendants(command *syscall.SysProcAttr) error {
	command.Pdeathsig = syscall.SIGKILL
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// signalJob makes the calling thread act on a signal to its own process group.
// Left to another thread, the signal could wait while this one goes on.
func signalJob(s syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var only, before unix.Sigset_t
	only.Val[0] = 1 << (s - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &only, &before)
	_ = syscall.Kill(0, s)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}

// strays lists the process groups of descendants that have left the command's, as
// timeout(1) and shells with job control do. A daemon has left its session too.
func (t *tree) strays(r reach) (groups []int) {
	// A child that forks and exits meanwhile stays in sight as a zombie.
	t.reaping.Lock()
	defer t.reaping.Unlock()
	err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	if errors.Is(err, unix.ECHILD) {
		return nil
	}
	session, _ := unix.Getsid(0)
	children := childrenByParent()
	for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		if r == exceptDaemons && p.session != session {
			continue
		}
		queue = append(queue, children[p.pid]...)
		delete(children, p.pid) // the list is not of one instant, so it could have a cycle
		// To kill(2), groups 0 and 1 would mean other processes.
		if p.group > 1 && p.group != t.leader && !slices.Contains(groups, p.group) {
			groups = append(groups, p.group)
		}
	}
	return groups
}

type process struct{ pid, group, session int }

func childrenByParent() map[int][]process {
	children := map[int][]process{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		afterName := string(stat[bytes.LastIndexByte(stat, ')')+1:])
		p, state, parent := process{pid: pid}, "", 0
		if _, err := fmt.Sscan(afterName, &state, &parent, &p.group, &p.session); err == nil {
			children[parent] = append(children[parent], p)
		}
	}
	return children
}
