//go:build unix

package main

import (
	"strings"
	"testing"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"

	// The terminal echoes what is typed, so jobs are files and statuses are computed.
	askingJob  = "#!/bin/sh\necho $$ >pid; echo Name?; read name </dev/tty; echo \"Hello, $name.\"\n"
	showStatus = "echo status=$?\n"
)

func loginWithJob(t *testing.T) (*machine, *session) {
	t.Helper()
	m, _, _ := deploy(t, "")
	m.write("job", askingJob, 0o700)
	return m, m.login()
}

func TestTheCommandHasTheTerminalAndAScriptGetsItBack(t *testing.T) {
	t.Parallel()
	m, s := loginWithJob(t)
	needProgram(t, "ps")
	s.types("quorumlock run job -- sh -c 'ps -o stat= -p $$' >state; cat state\n")
	s.sees("+", "ready> ")

	m.write("unrunnable", "no #! line", 0o700)
	m.write("script", "quorumlock run job -- ./job; quorumlock run job -- ./unrunnable; quorumlock run job -- sh -c 'exit 130'; ./job", 0o600)
	s.types("sh script\n").sees("Name?").types("one\n").sees("Hello, one.")
	s.sees("Name?").types("two\n").sees("Hello, two.", "ready> ")
}

func TestCtrlCEndsTheCommandAndTheScriptAroundIt(t *testing.T) {
	t.Parallel()
	m, s := loginWithJob(t)
	m.write("script", "quorumlock run job -- ./job; echo went on", 0o600)
	m.write("piped", "quorumlock run job -- sh -c 'echo Name?; exec sleep 120' </dev/null; echo went on", 0o600)
	for _, script := range []string{"script", "piped"} {
		s.types("bash " + script + "\n").sees("Name?").types(ctrlC).sees("ready> ").types(showStatus).sees("status=130")
		m.expect(0, "status", "job").says("is free")
	}
	if strings.Contains(s.screen.String(), "went on") {
		t.Errorf("the script went on:\n%s", s.screen.String())
	}
}

func TestCtrlZSuspendsTheJobAndFgResumesIt(t *testing.T) {
	t.Parallel()
	m, s := loginWithJob(t)
	for _, pipe := range []string{"", " | cat"} {
		// The first answer shows that the command has the terminal. As with fg in
		// a shell, the kernel drops a Ctrl-Z that is typed while it is being continued.
		s.types("quorumlock run job --ttl 1m -- sh -c './job; ./job'" + pipe + "\n").sees("Name?").types("first\n").sees("Hello, first.")
		s.sees("Name?").types(ctrlZ).sees("resume it within", "Stopped", "ready> ")
		awaitStop(t, m.pidIn("pid")) // or it could still read what is meant for the shell
		s.types("fg\n").sees("quorumlock run").types("again\n").sees("Hello, again.", "ready> ").types(showStatus).sees("status=0")
	}
}

func TestCtrlZSuspendsAPipelineWhoseCommandAsksForTheTerminalJustThen(t *testing.T) {
	t.Parallel()
	m, s := loginWithJob(t)
	m.write("late", "#!/bin/sh\ntrap 'asked=1' TSTP; echo Spinning; until [ $asked ]; do :; done; exec ./job\n", 0o700)
	s.types("quorumlock run job --ttl 1m -- ./late | cat\n").sees("Spinning").types(ctrlZ).sees("resume it within", "Stopped", "ready> ")
	s.types("fg\n").sees("Name?").types("late\n").sees("Hello, late.", "ready> ")
}

func testJobLeftSuspended(t *testing.T) {
	m, _, rival := deploy(t, "")
	// The grandchild takes no notice of Ctrl-Z.
	m.write("job", "#!/bin/sh\nsh -c 'trap \"\" TSTP TERM; echo $$ >grandchild; exec sleep 120' &\n"+askingJob, 0o700)
	s := m.login().types("quorumlock run job --ttl " + expiringTTL + " -- ./job\n").sees("Name?")
	pids := []int{m.pidIn("pid"), m.pidIn("grandchild")}
	s.types(ctrlZ).sees("Stopped", "ready> ")
	takeOver(t, rival, pids...)
	s.types("fg\n").sees("stopped the command", "ready> ").types(showStatus).sees("status=76")
}

func TestAPipelineKeepsTheTerminalUntilTheCommandAsks(t *testing.T) {
	t.Parallel()
	m, s := loginWithJob(t)
	m.write("pager", "#!/bin/sh\nread line; ./job; touch paged\n", 0o700)
	s.types("quorumlock run job -- sh -c 'echo; until [ -e paged ]; do sleep 0.05; done' | ./pager\n")
	s.sees("Name?").types("pager\n").sees("Hello, pager.", "ready> ")
	s.types("true | quorumlock run job -- ./job\n").sees("Name?").types("command\n").sees("Hello, command.", "ready> ")
}

func TestABackgroundJobStopsForInputUntilFg(t *testing.T) {
	t.Parallel()
	_, s := loginWithJob(t)
	s.types("set -b; quorumlock run job --ttl 1m -- ./job &\n").sees("Name?", "Stopped")
	s.types("fg\n").sees("quorumlock run").types("late\n").sees("Hello, late.")
}

func TestCtrlZWithNoShellToResumeIsHarmless(t *testing.T) {
	t.Parallel()
	m, _, _ := deploy(t, "")
	cmd := m.command("run", "job", "--", m.write("job", askingJob, 0o700))
	m.onTerminal(cmd).sees("Name?").types(ctrlZ).sees("resume it").types("still here\n").sees("Hello, still here.")
}

func TestAPersonIsToldWhoHoldsTheLockAndAskedBeforeUnlock(t *testing.T) {
	t.Parallel()
	m, _, rival := deploy(t, "")
	_, err := rival.Acquire(t.Context(), "job")
	must(t, err)
	s := m.login()
	m.write("script", "quorumlock run job -- true; true", 0o600)
	s.types("bash script\n").sees("held by process").types(ctrlC).sees("ready> ").types(showStatus).sees("status=130")
	for _, refusal := range []string{"\n", "no\n", ctrlC} {
		s.types("quorumlock unlock job\n").sees("[y/N]").types(refusal).sees("ready> ")
		m.expect(0, "status", "job").says("is held")
	}
	s.types("quorumlock unlock job\n").sees("[y/N]").types(" Y\n").sees("Took", "ready> ")
	m.expect(0, "status", "job").says("is free")
}
