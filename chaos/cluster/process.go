package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/internal/redisproc"
)

// process is a real server.
type process struct {
	*redisproc.Server
	password string
	faketime bool
	frozen   bool
	snapshot []byte
	unsaved  error // why the last Kill could not keep the data
}

func startProcess(config Config) (server, error) {
	var env []string
	if config.Faketime {
		var err error
		if env, err = faketimeEnv(); err != nil {
			return nil, err
		}
	}
	server, err := redisproc.Start(redisproc.Config{Binary: config.RedisServer, Args: config.ServerArgs, Env: env})
	if err != nil {
		return nil, err
	}
	p := &process{Server: server, password: password(config.ServerArgs), faketime: config.Faketime}
	if config.Faketime {
		if err := p.checkFaketime(); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, nil
}

func (p *process) Dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", p.Addr())
}

// Kill first stops writes and saves, in case the next start is with data. That
// spares every other run the cost of an append-only file.
func (p *process) Kill() {
	p.unsaved = errors.New("it was frozen")
	if !p.frozen {
		if _, p.unsaved = do(p, p.password, "CLIENT", "PAUSE", commandTimeout.Milliseconds(), "WRITE"); p.unsaved == nil {
			_, p.unsaved = do(p, p.password, "SAVE")
		}
	}
	p.Server.Kill()
	p.frozen = false
}

func (p *process) StartEmpty() error {
	if err := errors.Join(os.RemoveAll(p.dumpFile()), os.RemoveAll(p.appendOnlyDir())); err != nil {
		return err
	}
	return p.Restart()
}

func (p *process) StartWithData() error {
	if p.unsaved != nil {
		return fmt.Errorf("it could not save its data when it was killed: %w", p.unsaved)
	}
	return p.Restart()
}

func (p *process) StartFromSnapshot() error {
	if err := os.WriteFile(p.dumpFile(), p.snapshot, 0o600); err != nil {
		return err
	}
	return p.Restart()
}

func (p *process) Snapshot() (err error) {
	if _, err := os.Stat(p.appendOnlyDir()); err == nil {
		return fmt.Errorf("a snapshot with appendonly on: %w", errors.ErrUnsupported)
	}
	if _, err = do(p, p.password, "SAVE"); err == nil {
		p.snapshot, err = os.ReadFile(p.dumpFile())
	}
	return err
}

func (p *process) SetFrozen(frozen bool) error {
	change := p.Thaw
	if frozen {
		change = p.Freeze
	}
	if err := change(); err != nil {
		return err
	}
	p.frozen = frozen
	return nil
}

func (p *process) dumpFile() string      { return filepath.Join(p.Dir(), "dump.rdb") }
func (p *process) appendOnlyDir() string { return filepath.Join(p.Dir(), "appendonlydir") }

// offsetFile is relative to the server's working directory, which is its Dir.
const offsetFile = "clock-offset"

func faketimeEnv() ([]string, error) {
	for _, pattern := range []string{"/usr/lib/*/faketime", "/usr/lib*/faketime", "/usr/local/lib/faketime"} {
		if found, _ := filepath.Glob(pattern + "/libfaketime.so.1"); len(found) > 0 {
			return []string{
				// With libc ahead of a shared jemalloc, the two do not deadlock at start.
				"LD_PRELOAD=" + found[0] + " libc.so.6",
				"FAKETIME_TIMESTAMP_FILE=" + offsetFile, "FAKETIME_NO_CACHE=1", "DONT_FAKE_MONOTONIC=1",
			}, nil
		}
	}
	return nil, fmt.Errorf("moving a real server's clock without libfaketime (the faketime package, on Linux): %w", errors.ErrUnsupported)
}

func (p *process) SetClockOffset(offset time.Duration) error {
	if !p.faketime {
		return fmt.Errorf("a real server without Config.Faketime: %w", errors.ErrUnsupported)
	}
	// The server reads the file all the time, so it must never be half written.
	path := filepath.Join(p.Dir(), offsetFile)
	if err := os.WriteFile(path+".new", fmt.Appendf(nil, "%+.6f\n", offset.Seconds()), 0o600); err != nil {
		return err
	}
	err := os.Rename(path+".new", path)
	time.Sleep(5 * time.Millisecond) // Valkey keeps a reading of the wall clock for a moment
	return err
}

// checkFaketime catches a binary on which the preload has no effect.
func (p *process) checkFaketime() error {
	if err := p.SetClockOffset(time.Hour); err != nil {
		return err
	}
	now, err := redis.Int64s(do(p, p.password, "TIME"))
	if err != nil {
		return err
	}
	if time.Until(time.Unix(now[0], 0)) < time.Hour/2 {
		return fmt.Errorf("moving the clock of a server that ignores libfaketime: %w", errors.ErrUnsupported)
	}
	return p.SetClockOffset(0)
}
