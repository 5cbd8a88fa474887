package script

import (
	"fmt"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/google/uuid"
)

// NodeStep is one operation of the node script. Its reply is a Report of the
// node after the step.
type NodeStep struct{ args []any }

// OnlyReads reports whether the step can be repeated without effect.
func (s NodeStep) OnlyReads() bool { return s.args[0] == "probe" || s.args[0] == "read" }

// Probe only reports.
func Probe() NodeStep { return NodeStep{[]any{"probe"}} }

// Read reports with counters and uptime.
func Read() NodeStep { return NodeStep{[]any{"read"}} }

// Mark gives a lost node a new gen and leaves it unadmitted.
func Mark() NodeStep { return NodeStep{[]any{"mark", uuid.NewString(), ""}} }

// Disown is Mark for a node that is not lost, if it still has this gen.
func Disown(gen string) NodeStep { return NodeStep{[]any{"mark", uuid.NewString(), gen}} }

// Fence advances an admitted node's gen, which voids the attempts in flight,
// and reports with counters.
func Fence() NodeStep { return NodeStep{[]any{"fence"}} }

// Admission is the state with which a node joins a member set.
type Admission struct {
	Gen      string // applies only while the node is unadmitted with this gen
	ID       string
	Members  string
	Floor    int64 // no counter is below it
	Counters map[string]int64
	Wait     time.Duration // the cooldown and the horizon
	Blind    bool          // Wait is a guess, which Unblind may cut short
	Seed     string        // kept for whoever finishes a seeding
}

// Admit makes an unadmitted node a member.
func Admit(a Admission) NodeStep {
	args := []any{"admit", a.Gen, a.ID, a.Members, a.Floor, milliseconds(a.Wait), a.Blind, a.Seed}
	for counter, value := range a.Counters {
		args = append(args, counter, value)
	}
	return NodeStep{args}
}

// Raise lifts every counter of an admitted node to at least floor.
func Raise(floor int64) NodeStep { return NodeStep{[]any{"raise", floor}} }

// Unblind ends the blind wait of a node that still has this gen.
func Unblind(gen string) NodeStep { return NodeStep{[]any{"unblind", gen}} }

// Retire stops a node that still reports this gen from serving its member set,
// and reports with counters. From then on it can be admitted only to the successor.
func Retire(gen, successor string) NodeStep {
	return NodeStep{[]any{"retire", uuid.NewString(), gen, successor}}
}

// Pledge has a retired node with this gen note the gens of the nodes that start
// from its state, unless it has noted some already.
func Pledge(gen string, heirs []string) NodeStep {
	return NodeStep{[]any{"pledge", gen, strings.Join(heirs, " ")}}
}

// Reset makes a node unadmitted and forgets all but its counters.
func Reset() NodeStep { return NodeStep{[]any{"reset", uuid.NewString()}} }

// Node returns the command that runs a step. It carries the script, which is
// called too seldom to be worth a NOSCRIPT.
func (s Space) Node(step NodeStep) (command string, args []any) {
	command, args = s.call(nodeScript, false, nil)
	return command, append(args, step.args...)
}

// Report is a node's account of itself.
type Report struct {
	Denied    string `redis:"denied"` // ACL rules that the user lacks; if any, the rest is empty
	Format    int    `redis:"format"`
	Version   string `redis:"version"`
	Replica   bool   `redis:"replica"`
	Cluster   bool   `redis:"cluster"`
	MaxMemory string `redis:"maxmemory"`
	Policy    string `redis:"policy"`
	RunID     string `redis:"run"`

	Lost     bool   `redis:"lost"` // it has no meta, or meta from another history
	Admitted bool   `redis:"admitted"`
	Gen      string `redis:"gen"`
	ID       string `redis:"id"`
	Members  string `redis:"members"`
	Seed     string `redis:"seed"`
	Retired  string `redis:"retired"` // the successor's members
	Heirs    string `redis:"heirs"`   // the gens of its Pledge, with spaces between

	Floor    int64            `redis:"floor"`
	Counters map[string]int64 `redis:"-"`
	Cooldown time.Duration    `redis:"cooldown"`
	Blind    bool             `redis:"blind"`
	Horizon  time.Duration    `redis:"horizon"`
	Time     int64            `redis:"time"`   // Unix microseconds
	Uptime   time.Duration    `redis:"uptime"` // for how long it can be shown to have been blank
}

// Highest returns the largest counter, in a report that has them.
func (r *Report) Highest() int64 {
	highest := r.Floor
	for _, value := range r.Counters {
		highest = max(highest, value)
	}
	return highest
}

// ParseReport reads the reply to a NodeStep.
func ParseReport(reply any) (*Report, error) {
	var (
		report           Report
		fields, counters []any
	)
	parts, _ := reply.([]any)
	_, err := redis.Scan(parts, &fields, &counters)
	if err == nil {
		err = redis.ScanStruct(fields, &report)
	}
	if err == nil {
		report.Counters, err = redis.Int64Map(counters, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("malformed reply to the node script: %w", err)
	}
	report.Cooldown = fromMilliseconds(int64(report.Cooldown))
	report.Horizon = fromMilliseconds(int64(report.Horizon))
	report.Uptime = fromMilliseconds(int64(report.Uptime))
	return &report, nil
}
