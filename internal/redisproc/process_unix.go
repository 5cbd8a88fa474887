//go:build unix

package redisproc

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// The shell remembers the last line that it read. Its input ends when this
// process does, however that happens.
const reaperScript = `while read -r line; do pid=$line; done; [ -z "$pid" ] || kill -s KILL -- "-$pid"; rm -rf -- "$1"`

// reaper cleans up if this process dies without calling Close.
type reaper struct {
	shell *exec.Cmd
	input io.WriteCloser
}

func startReaper(dir string) (*reaper, error) {
	shell := exec.Command("/bin/sh", "-c", reaperScript, "quorumlock-reaper", dir)
	shell.SysProcAttr = ownProcessGroup()
	input, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &reaper{shell, input}, shell.Start()
}

func (r *reaper) watch(process *os.Process) error {
	_, err := fmt.Fprintln(r.input, process.Pid)
	return err
}

// forget keeps the reaper from killing a later process with the same id.
func (r *reaper) forget() { fmt.Fprintln(r.input) }

func (r *reaper) close() error { return errors.Join(r.input.Close(), r.shell.Wait()) }

// ownProcessGroup keeps a terminal's Ctrl-C from reaching the child.
func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func (p *process) kill() error { return p.signalGroup(syscall.SIGKILL) }

func (p *process) setFrozen(frozen bool) error {
	if frozen {
		return p.signalGroup(syscall.SIGSTOP)
	}
	return p.signalGroup(syscall.SIGCONT)
}

// signalGroup also reaches a child that is saving, and a server that a wrapper
// script started.
func (p *process) signalGroup(signal syscall.Signal) error {
	select {
	case <-p.exited: // the id may be another's by now
		return os.ErrProcessDone
	default:
		return syscall.Kill(-p.Pid, signal)
	}
}
