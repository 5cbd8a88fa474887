package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

type lockState string

const (
	lockFree    lockState = "free"
	lockHeld    lockState = "held"
	lockForeign lockState = "foreign"
	lockUnknown lockState = "unknown"
)

const foreignHolder = "another library's lock, or other data, has that name"

type lockStatus struct {
	Name    string         `json:"name"`
	State   lockState      `json:"state"`
	Waiters int            `json:"waiters"`
	Holders []holderStatus `json:"holders"`
	Error   string         `json:"error,omitempty"`
}

type holderStatus struct {
	Token       fencing.Token `json:"token"`
	Mode        string        `json:"mode"`
	Host        string        `json:"host"`
	PID         int           `json:"pid"`
	Depth       int           `json:"depth"`
	RemainingMS float64       `json:"remaining_ms"`
	Label       string        `json:"label"`

	remaining time.Duration
}

// checkName catches the rest of a list of nodes that was typed without quotes.
func checkName(name string) error {
	if strings.Contains(name, "://") && withoutPasswords(name) != name {
		return configErrorf("the lock's name looks like a URL with a password; quote a list of nodes that has spaces")
	}
	return nil
}

func inspectLock(ctx context.Context, client *quorum.Client, name string) (lockStatus, error) {
	info, err := client.Inspect(ctx, name)
	status := lockStatus{Name: name, State: lockFree, Waiters: info.Waiters, Holders: []holderStatus{}}
	switch {
	case err != nil:
		status.State, status.Error = lockUnknown, withoutNodes(err).Error()
	case info.Foreign:
		status.State = lockForeign
	case len(info.Holders) > 0:
		status.State = lockHeld
	}
	for _, h := range info.Holders {
		status.Holders = append(status.Holders, holderStatus{
			Token: h.Token, Mode: modeOf(h), Host: h.Host, PID: h.PID, Depth: h.Depth, Label: h.Label,
			RemainingMS: milliseconds(h.Remaining), remaining: h.Remaining,
		})
	}
	return status, err
}

func modeOf(h quorum.Holder) string {
	switch {
	case h.Shared:
		return "shared"
	case h.Slots > 0:
		return fmt.Sprintf("slot %d of %d", h.Slot, h.Slots)
	}
	return "exclusive"
}

func describeHolder(h quorum.Holder) string {
	text := fmt.Sprintf("process %d on %s", h.PID, h.Host)
	if h.Label != "" {
		text += " (" + h.Label + ")"
	}
	return printable(text)
}

func (s lockStatus) writeText(w io.Writer) error {
	line := fmt.Sprintf("%q is %s", s.Name, s.State)
	switch s.State {
	case lockUnknown:
		line = fmt.Sprintf("The state of %q is unknown", s.Name)
	case lockForeign:
		line = fmt.Sprintf("%q is taken: %s", s.Name, foreignHolder)
	}
	if s.Waiters > 0 || s.State == lockHeld {
		line += fmt.Sprintf(", with %d waiting", s.Waiters)
	}
	if _, err := fmt.Fprintln(w, line+"."); err != nil || len(s.Holders) == 0 {
		return err
	}
	fmt.Fprintln(w)
	rows := [][]string{{"TOKEN", "MODE", "HOST", "PID", "DEPTH", "EXPIRES IN", "LABEL"}}
	for _, h := range s.Holders {
		token := "unknown"
		if h.Token != 0 {
			token = h.Token.String()
		}
		rows = append(rows, []string{token, h.Mode, h.Host, strconv.Itoa(h.PID), strconv.Itoa(h.Depth), brief(h.remaining).String(), h.Label})
	}
	return writeTable(w, rows)
}
