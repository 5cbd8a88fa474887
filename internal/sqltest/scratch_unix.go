//go:build unix

package sqltest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// nobody is the user and group that servers run as in place of root, which they refuse.
const nobody = 65534

// The janitor's input gives the server's id, then an empty line if the server
// exits, and ends when this process does, however that happens. Both servers
// stop on SIGQUIT, and PostgreSQL then frees its shared memory and its children.
const janitorScript = `
while read -r line; do pid=$line; done
if [ -n "$pid" ] && kill -QUIT "$pid"; then
	n=0
	while kill -0 "$pid"; do
		n=$((n + 1))
		[ $n -lt 200 ] || { kill -KILL "$pid"; break; }
		sleep 0.05
	done
fi
rm -rf -- "$1"`

// scratch is a directory, and at most one server that runs in it.
type scratch struct {
	dir     string
	janitor *exec.Cmd
	orders  io.WriteCloser
}

func newScratch() (*scratch, error) {
	dir, err := os.MkdirTemp("", "quorumlock-sql-")
	if err != nil {
		return nil, err
	}
	s := &scratch{dir: dir, janitor: exec.Command("/bin/sh", "-c", janitorScript, "quorumlock-janitor", dir)}
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	if os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	if err == nil {
		s.orders, err = s.janitor.StdinPipe()
	}
	if err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return s, nil
}

func (s *scratch) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "LC_ALL=C") // the log is read
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func (s *scratch) startServer(server *exec.Cmd) (<-chan struct{}, error) {
	if err := server.Start(); err != nil {
		return nil, err
	}
	_, err := fmt.Fprintln(s.orders, server.Process.Pid)
	if err != nil {
		err = errors.Join(err, server.Process.Kill())
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = server.Wait() // the log says more than the status
		fmt.Fprintln(s.orders)
	}()
	return exited, err
}

func (s *scratch) close() error { return errors.Join(s.orders.Close(), s.janitor.Wait()) }
