//go:build unix

package fencing_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

// The moments at which the stopped holder is woken.
const (
	beforeRead   = "before the successor reads"
	duringRead   = "during its read"
	afterRead    = "between its read and write"
	duringWrite  = "during its write"
	afterWrite   = "after its write"
	afterRelease = "after its release"
)

// A design says which accesses go through the guard.
type design struct{ Reads, Writes bool }

func (d design) tokens(token fencing.Token) (read, write fencing.Token) {
	if d.Reads {
		read = token
	}
	if d.Writes {
		write = token
	}
	return read, write
}

// Two processes each sell one item. The first is stopped between its read and
// its write until its lease has run out and the second holds the lock.
func TestStoppedHolder(t *testing.T) {
	guarded, writesOnly, unguarded := design{Reads: true, Writes: true}, design{Writes: true}, design{}
	rounds := []struct {
		design  design
		wake    string
		refused bool
		lost    int64
	}{
		// The store has not heard of the successor yet, which then reads this sale.
		{design: guarded, wake: beforeRead},
		{design: guarded, wake: duringRead, refused: true},
		{design: guarded, wake: afterRead, refused: true},
		{design: guarded, wake: duringWrite, refused: true},
		{design: guarded, wake: afterWrite, refused: true},
		{design: guarded, wake: afterRelease, refused: true},
		{design: writesOnly, wake: afterRead, lost: 1},
		{design: unguarded, wake: afterRead, lost: 1},
		{design: unguarded, wake: afterWrite, lost: 1},
		{design: unguarded, wake: afterRelease, lost: 1},
	}
	client, nodes := startLock(t)

	var stores sync.WaitGroup // these mostly wait, so all run at once
	for name, create := range allStocks() {
		stores.Go(func() {
			t.Run(name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				middle := new(hook)
				address := create(t, middle)
				s := successor{client: client, lock: name, stock: address.open(t, middle), middle: middle}
				holder := startHolder(ctx, t, holderConfig{Nodes: nodes, Lock: name, Stock: address})
				for _, round := range rounds {
					if (round.wake == duringRead || round.wake == duringWrite) && !address.hasMiddle() {
						continue
					}
					what := fmt.Sprintf("guarding %+v, woken %s", round.design, round.wake)
					must(t, s.stock.write(ctx, noGuard, 10))
					holder.readAndStop(t, round.design)
					s.sell(ctx, t, round.design, round.wake, holder)

					outcome, sales := "sold", int64(2)
					if round.refused {
						outcome, sales = "refused", 1
					}
					wantEqual(t, what+": the holder", holder.next(), outcome)
					left, err := s.stock.read(ctx, noGuard)
					must(t, err)
					wantEqual(t, what+": acknowledged sales lost", sales-(10-left), round.lost)
				}
			})
		})
	}
	stores.Wait()
}

type successor struct {
	client *quorum.Client
	lock   string
	stock  stock
	middle *hook
}

func (s successor) sell(ctx context.Context, t *testing.T, d design, wake string, holder *holderProcess) {
	reach := func(moment string) {
		if moment == wake {
			holder.wake(t)
			_, _ = holder.output.Peek(1) // waits for its outcome; next reports any error
		}
	}
	during := func(moment string) {
		if moment == wake {
			s.middle.set(func() {
				holder.wake(t)
				time.Sleep(100 * time.Millisecond) // its write may now be waiting for this access
			})
		}
	}
	lease, err := s.client.Acquire(ctx, s.lock)
	must(t, err)
	readToken, writeToken := d.tokens(lease.Token())
	reach(beforeRead)
	during(duringRead)
	amount, err := s.stock.read(ctx, readToken)
	must(t, err)
	reach(afterRead)
	during(duringWrite)
	must(t, s.stock.write(ctx, writeToken, amount-1))
	reach(afterWrite)
	must(t, lease.Release(ctx))
	reach(afterRelease)
}

const holderVariable = "QUORUMLOCK_TEST_HOLDER"

type holderConfig struct {
	Nodes []string
	Lock  string
	Stock stockAddress
}

type holderProcess struct {
	process *os.Process
	input   io.Writer
	output  *bufio.Reader
}

func startHolder(ctx context.Context, t *testing.T, config holderConfig) *holderProcess {
	encoded, err := json.Marshal(config)
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(ctx, self, "-test.run=^TestHolderProcess$")
	cmd.Env = append(os.Environ(), holderVariable+"="+string(encoded))
	cmd.Stderr = t.Output()
	// If the test dies, the kernel hangs up on a stopped process in a group of its own.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // ctx has killed it
	return &holderProcess{cmd.Process, input, bufio.NewReader(output)}
}

func (h *holderProcess) next() string {
	line, _, err := h.output.ReadLine()
	if err != nil {
		return err.Error()
	}
	return string(line)
}

func (h *holderProcess) readAndStop(t *testing.T, d design) {
	must(t, json.NewEncoder(h.input).Encode(d))
	wantEqual(t, "the holder", h.next(), "read 10")
	must(t, h.process.Signal(syscall.SIGSTOP))
}

func (h *holderProcess) wake(t *testing.T) {
	_, err := fmt.Fprintln(h.input, "{}")
	if err = errors.Join(err, h.process.Signal(syscall.SIGCONT)); err != nil {
		t.Error(err)
	}
}

// TestHolderProcess is the process that TestStoppedHolder stops. Its lease
// renews for as long as it runs. It never looks at the lease on waking, as if
// it had been stopped just after looking.
func TestHolderProcess(t *testing.T) {
	encoded := os.Getenv(holderVariable)
	if encoded == "" {
		t.Skip("runs as a child of TestStoppedHolder")
	}
	var config holderConfig
	must(t, json.Unmarshal([]byte(encoded), &config))
	client := connectLock(t, config.Nodes)
	stock := config.Stock.open(t, new(hook))
	ctx, orders := t.Context(), json.NewDecoder(os.Stdin)
	for d := (design{}); orders.Decode(&d) == nil; {
		lease, err := client.Acquire(ctx, config.Lock, quorum.WithTTL(400*time.Millisecond))
		must(t, err)
		readToken, writeToken := d.tokens(lease.Token())
		amount, err := stock.read(ctx, readToken)
		must(t, err)
		fmt.Println("read", amount)

		must(t, orders.Decode(new(struct{})))

		err = stock.write(ctx, writeToken, amount-1)
		switch released := lease.Release(ctx); {
		case !errors.Is(released, quorum.ErrLost):
			fmt.Println("a lease that was not lost:", released)
		case errors.Is(err, fencing.ErrStale):
			fmt.Println("refused")
		case err == nil:
			fmt.Println("sold")
		default:
			fmt.Println(err)
		}
	}
}
