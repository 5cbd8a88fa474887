//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/quorumlock/quorumlock/chaos/chaostest"
	"github.com/quorumlock/quorumlock/internal/testenv"
	"github.com/quorumlock/quorumlock/quorum"
)

// detach keeps a process from the terminal at which the tests were started.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }

func (p *process) signal(s syscall.Signal) { must(p.t, p.cmd.Process.Signal(s)) }

// pidIn waits for a job to write a process id to a file.
func (m *machine) pidIn(name string) (pid int) {
	m.t.Helper()
	if !soon(func() bool {
		content, _ := os.ReadFile(filepath.Join(m.dir, name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(content)))
		return pid > 0
	}) {
		m.t.Fatalf("the job did not write %s", name)
	}
	return pid
}

func alive(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

// awaitStop waits until a process has acted on a signal to stop.
func awaitStop(t *testing.T, pid int) {
	t.Helper()
	ps := needProgram(t, "ps")
	if !soon(func() bool {
		state, _ := exec.Command(ps, "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
		return strings.Contains(string(state), "T")
	}) {
		t.Fatalf("process %d did not stop", pid)
	}
}

// takeOver waits for the lock, and checks that none of the processes is left
// at the moment when it is granted.
func takeOver(t *testing.T, rival *chaostest.Client, pids ...int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, rival.Do(ctx, "job", func(context.Context, *quorum.Lease) error {
		for i, pid := range pids {
			if alive(pid) {
				t.Errorf("process %d of the job's %d runs alongside the next holder", i+1, len(pids))
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		return nil
	}))
}

func needProgram(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		testenv.Missing(t, name)
	}
	return path
}

// session is an interactive shell on a pseudo-terminal.
type session struct {
	t      *testing.T
	tty    *os.File
	screen transcript
	read   int
}

func (m *machine) login() *session {
	m.t.Helper()
	shell := exec.Command(needProgram(m.t, "bash"), "--norc", "--noprofile", "--noediting", "-i")
	shell.Dir, shell.Env = m.dir, m.with("PS1=ready> ", "HISTFILE=", "LC_ALL=C").env
	s := m.onTerminal(shell)
	return s.sees("ready> ")
}

func (m *machine) onTerminal(cmd *exec.Cmd) *session {
	m.t.Helper()
	tty, err := pty.Start(cmd)
	must(m.t, err)
	s := &session{t: m.t, tty: tty}
	go func() { _, _ = io.Copy(&s.screen, tty) }()
	m.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = tty.Close()
		_ = cmd.Wait()
	})
	return s
}

func (s *session) types(keys string) *session {
	_, err := s.tty.WriteString(keys)
	must(s.t, err)
	return s
}

// sees waits for each text in turn, after whatever was seen before.
func (s *session) sees(texts ...string) *session {
	s.t.Helper()
	for _, text := range texts {
		if !soon(func() bool { return strings.Contains(s.screen.String()[s.read:], text) }) {
			s.t.Fatalf("%q did not appear:\n%s", text, s.screen.String())
		}
		s.read += strings.Index(s.screen.String()[s.read:], text) + len(text)
	}
	return s
}
