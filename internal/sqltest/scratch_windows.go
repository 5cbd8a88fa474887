package sqltest

import (
	"errors"
	"fmt"
	"os/exec"
)

// scratch cannot be made on Windows, so tests that need a server skip there.
type scratch struct{ dir string }

func newScratch() (*scratch, error) {
	return nil, fmt.Errorf("a POSIX shell to clean up after the server: %w", ErrNotInstalled)
}

func (*scratch) command(program string, args ...string) *exec.Cmd {
	return exec.Command(program, args...)
}

func (*scratch) startServer(*exec.Cmd) (<-chan struct{}, error) { return nil, errors.ErrUnsupported }
func (*scratch) close() error                                   { return nil }
