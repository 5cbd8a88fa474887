package supervise

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}
	epoch     = time.Now().Add(-time.Hour)
)

// Init does nothing on Windows, where the keeper is a goroutine.
func Init() {}

func startKeeper() (io.ReadWriteCloser, error) {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		keep(theirs)
	}()
	return ours, nil
}

func now() time.Duration { return time.Since(epoch) }

// tree is the command and what it started: a job object, which Windows ends
// when this process does.
type tree struct {
	leader  int
	changes chan change
	job     windows.Handle
}

func startTree(l *launch) (*tree, error) {
	if kind := strings.ToLower(filepath.Ext(l.Path)); kind == ".bat" || kind == ".cmd" {
		return nil, errors.New("a batch file's arguments would pass through a shell; ask for that with cmd /c")
	}
	job, err := newJobObject()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: l.Path, Args: l.Args, Env: l.Env,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		// Suspended, so that it starts nothing before it is in the job.
		SysProcAttr: &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NEW_PROCESS_GROUP},
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if err := resumeIn(job, cmd.Process.Pid); err != nil {
		return nil, errors.Join(err, cmd.Process.Kill())
	}
	t := &tree{leader: cmd.Process.Pid, changes: make(chan change), job: job}
	go func() {
		_ = cmd.Wait()
		t.changes <- change{status: cmd.ProcessState.ExitCode()}
	}()
	return t, nil
}

func newJobObject() (windows.Handle, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_BREAKAWAY_OK
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	return job, err
}

func resumeIn(job windows.Handle, pid int) error {
	const access = windows.PROCESS_SET_QUOTA | windows.PROCESS_TERMINATE | windows.PROCESS_SUSPEND_RESUME
	process, err := windows.OpenProcess(access, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process)
	if err := windows.AssignProcessToJobObject(job, process); err != nil {
		return err
	}
	if status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess").Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

// forward sends Ctrl-Break, the only event that can be aimed at one group.
func (t *tree) forward(syscall.Signal) {
	_ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(t.leader))
}

func (t *tree) terminate(reach) { t.forward(syscall.SIGTERM) }

func (t *tree) kill(reach) { _ = windows.TerminateJobObject(t.job, 128+uint32(syscall.SIGKILL)) }

func (t *tree) gone(reach) bool {
	var accounts struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		_      [4]int64
		_      [2]uint32
		active uint32
		_      uint32
	}
	err := windows.QueryInformationJobObject(t.job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&accounts)), uint32(unsafe.Sizeof(accounts)), nil)
	return err == nil && accounts.active == 0
}

// killGroup is for a keeper that died alone, which a goroutine cannot.
func killGroup(int) {}

// terminal has nothing to do: a console has no foreground and no job control.
type terminal struct{}

func openTerminal() terminal { return terminal{} }

func (terminal) share(chan<- os.Signal) bool                                  { return false }
func (terminal) followStop(int, syscall.Signal, func(), func(syscall.Signal)) {}
func (terminal) note(os.Signal)                                               {}
func (terminal) reclaim(int)                                                  {}
func (terminal) close(bool)                                                   {}
