package main

import (
	"context"
	"errors"
	"io"
	"strconv"
	"syscall"

	"github.com/quorumlock/quorumlock/quorum"
)

// Exit statuses. The lock's own come from sysexits.h, and the rest from the shell.
const (
	exitFailure   = 1
	exitNoQuorum  = 69
	exitHeld      = 75
	exitLost      = 76
	exitConfig    = 78
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128 // plus the signal's number
)

// exitError chooses the exit status. With no cause, nothing is printed.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string {
	if e.cause == nil {
		return "exit status " + strconv.Itoa(e.status)
	}
	return e.cause.Error()
}

type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return "signal: " + e.signal.String() }

// conclude reports a command's error and returns the exit status for it.
func conclude(ctx context.Context, stderr io.Writer, err error) int {
	var chosen exitError
	var interrupt signalError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &chosen):
		if chosen.cause != nil {
			complain(stderr, chosen.cause)
		}
		return chosen.status
	case errors.As(context.Cause(ctx), &interrupt):
		return exitSignal + int(interrupt.signal)
	}
	complain(stderr, err)
	switch {
	case errors.Is(err, quorum.ErrConfig):
		return exitConfig
	case errors.Is(err, quorum.ErrLost):
		return exitLost
	case errors.Is(err, quorum.ErrHeld):
		return exitHeld
	case errors.Is(err, quorum.ErrNoQuorum):
		return exitNoQuorum
	}
	return exitFailure
}
