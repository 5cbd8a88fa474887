package redisproc

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// reaper is a job object, whose processes Windows kills when this one dies.
type reaper struct{ job windows.Handle }

func startReaper(string) (*reaper, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return nil, errors.Join(err, windows.CloseHandle(job))
	}
	return &reaper{job}, nil
}

func (r *reaper) watch(process *os.Process) error {
	var assignErr error
	err := process.WithHandle(func(handle uintptr) {
		assignErr = windows.AssignProcessToJobObject(r.job, windows.Handle(handle))
	})
	return errors.Join(err, assignErr)
}

func (r *reaper) forget() {}

func (r *reaper) close() error { return windows.CloseHandle(r.job) }

func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func (p *process) kill() error { return p.Kill() }

func (*process) setFrozen(bool) error {
	return fmt.Errorf("freezing a process on Windows: %w", errors.ErrUnsupported)
}
