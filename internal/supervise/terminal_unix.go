//go:build unix

package supervise

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// How long a signal to this process is given to take effect. Orders to the keeper
// wait for a stop that may never come, while nothing waits for a death.
const (
	stopDelay  = 100 * time.Millisecond
	deathDelay = 5 * time.Second
)

// terminal makes the command's process group and this process's own act as one
// job. It does nothing without a controlling terminal.
type terminal struct {
	tty       *os.File
	lend      bool           // the command is to have the terminal whenever this job does
	reclaimed bool           // the command had it when it ended
	ctrlZ     bool           // has stopped the rest of this job, and the command is yet to stop
	stop      syscall.Signal // what this process stops itself with
}

func openTerminal() terminal {
	tty, _ := os.Open("/dev/tty")
	return terminal{tty: tty, stop: syscall.SIGTSTP}
}

// share reports whether the command starts in the foreground. In a pipeline it
// does not, or a pager would lose the terminal; it gets it when it asks.
func (t *terminal) share(signals chan<- os.Signal) (foreground bool) {
	if t.tty == nil {
		return false
	}
	signal.Ignore(syscall.SIGTTOU) // or taking the terminal back would stop this process
	t.lend = foregroundOf(os.Stdin) == ownGroup() && !isPipe(os.Stdout) && !isPipe(os.Stderr)
	if !t.lend {
		// Ctrl-Z comes here and is forwarded. Once caught it can never stop a Go process.
		catch(signals, syscall.SIGTSTP)
		t.stop = syscall.SIGTTIN
	}
	return t.lend
}

// note remembers a Ctrl-Z, which a command that has stopped for the terminal
// would lose when it is continued.
func (t *terminal) note(caught os.Signal) { t.ctrlZ = t.ctrlZ || caught == syscall.SIGTSTP }

// followStop acts on a stop of the command: it lends the terminal if that is
// what the command lacks, and otherwise stops this job until the shell resumes it.
func (t *terminal) followStop(command int, cause syscall.Signal, suspending func(), forward func(syscall.Signal)) {
	if t.tty == nil || cause == syscall.SIGSTOP && foregroundOf(t.tty) != command {
		return // whoever stopped it will continue it
	}
	wantsTerminal := cause == syscall.SIGTTIN || cause == syscall.SIGTTOU
	t.lend = t.lend || wantsTerminal
	byUser := t.ctrlZ || !wantsTerminal
	if t.ctrlZ = false; byUser || foregroundOf(t.tty) != ownGroup() {
		t.pass(command, ownGroup())
		if byUser {
			suspending()
		}
		t.suspend()
	}
	if t.lend {
		t.pass(ownGroup(), command)
	}
	forward(syscall.SIGCONT)
}

func (t *terminal) suspend() {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)
	signalJob(t.stop)
	select {
	case <-resumed:
	case <-time.After(stopDelay): // the kernel stops no job that has no shell to resume it
	}
}

// reclaim takes the terminal back from a command that has ended.
func (t *terminal) reclaim(command int) {
	if t.tty == nil {
		return
	}
	if owner := foregroundOf(t.tty); owner > 0 && (owner == command || groupGone(owner)) {
		t.pass(owner, ownGroup())
		t.reclaimed = true
	}
}

// close passes on a Ctrl-C: a shell ends its loop or script only if it sees that
// kill its child. While the command had the terminal, this whole job missed it.
func (t *terminal) close(interrupted bool) {
	if t.tty == nil {
		return
	}
	defer t.tty.Close()
	if !interrupted || foregroundOf(t.tty) != ownGroup() {
		return
	}
	target := os.Getpid()
	if t.reclaimed {
		target = 0 // the whole process group
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(target, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGINT) {
		time.Sleep(deathDelay)
	}
}

// pass moves the terminal between process groups, if the first has it.
func (t *terminal) pass(from, to int) {
	if foregroundOf(t.tty) == from {
		_ = unix.IoctlSetPointerInt(int(t.tty.Fd()), unix.TIOCSPGRP, to)
	}
}

// foregroundOf returns 0 unless the file is the controlling terminal.
func foregroundOf(file *os.File) int {
	group, _ := unix.IoctlGetInt(int(file.Fd()), unix.TIOCGPGRP)
	return group
}

func ownGroup() int {
	group, _ := syscall.Getpgid(0)
	return group
}

func isPipe(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}
