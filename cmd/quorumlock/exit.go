package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"unicode"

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

// complain prints an error, with each node's cause on a line of its own.
func complain(w io.Writer, err error) {
	lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
	var failure *quorum.Error
	if errors.As(err, &failure) && failure.Error() == err.Error() {
		lines = []string{(&quorum.Error{Op: failure.Op, Name: failure.Name, Err: failure.Err}).Error()}
		for _, node := range failure.Nodes {
			lines = append(lines, fmt.Sprintf("  %s: %v", node.Node, node.Err))
		}
	}
	lines[0] = "quorumlock: " + strings.TrimPrefix(lines[0], "quorumlock: ")
	for _, line := range lines {
		fmt.Fprintln(w, printable(withoutPasswords(strings.ReplaceAll(line, "\t", "  "))))
	}
}

// withoutPasswords covers a node's URL that was typed in the wrong place, and
// so is quoted back as an unknown command or a flag's bad value.
func withoutPasswords(text string) string {
	return regexp.MustCompile(`[^\s"]*:\S*@`).ReplaceAllString(text, "***@")
}

// printable escapes whatever a terminal would act on. Labels, host names and
// node replies are other people's text.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
