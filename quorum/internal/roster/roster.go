// Package roster decides, from what the nodes last reported, which of them may
// vote and how the others are recovered. It does no I/O.
package roster

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

// State is a node's part in the deployment.
type State string

// Only Serving nodes vote. Serving and Cooling ones are admitted.
const (
	Unreachable State = "unreachable"
	Refused     State = "refused"
	Recovering  State = "recovering"
	Cooling     State = "cooling"
	Serving     State = "serving"
)

var (
	errNoContact  = errors.New("no reply yet")
	errRecovering = errors.New("it is new or lost its state, and has no vote until a majority is reachable to restore it")
)

// Node is what a client knows of one entry in its list.
type Node struct {
	Address string
	GivenID string
	Report  *script.Report // the latest; nil after a failure
	Heard   time.Time      // when the server last reported
	Err     error

	// What earlier reports showed.
	seenID      string
	seenMembers string
	runID       string
	admittedRun bool      // the server with runID was seen admitted
	predecessor time.Time // when another server last answered at this address
}

// Record returns the node after a report.
func (n Node) Record(report *script.Report, now time.Time) Node {
	if report.Denied == "" && report.RunID != n.runID {
		if n.runID != "" {
			n.predecessor = n.Heard
		}
		n.runID, n.admittedRun = report.RunID, false
	}
	if report.Admitted {
		n.seenID, n.seenMembers, n.admittedRun = report.ID, report.Members, true
	}
	n.Report, n.Heard, n.Err = report, now, nil
	return n
}

// Fail returns the node after a failure to reach it.
func (n Node) Fail(err error) Node {
	n.Report, n.Err = nil, err
	return n
}

// Forget returns the node without the membership that it used to have.
func (n Node) Forget() Node {
	n.seenID, n.seenMembers = "", ""
	return n
}

// Member is a Node with the verdict on it.
type Member struct {
	Node
	State State
	ID    string // its own, or the one under which it may be recovered
	Cause error  // why it is unreachable, refused or recovering

	outvoted bool // admitted, but by a seed that lost to a rival
}

// Admitted reports whether the node holds the deployment's state.
func (m Member) Admitted() bool { return m.State == Serving || m.State == Cooling }

// CoolingLeft estimates the rest of the node's cooldown.
func (m Member) CoolingLeft(now time.Time) time.Duration {
	if m.State != Cooling {
		return 0
	}
	return max(0, m.Report.Cooldown-now.Sub(m.Heard))
}

// Why says why the node has no vote, or returns nil if it has one.
func (m Member) Why(now time.Time) error {
	if m.State != Cooling {
		return m.Cause
	}
	left := m.CoolingLeft(now).Round(time.Millisecond)
	if m.Report.Blind {
		return fmt.Errorf("cooling for %v more: a majority started blank, and might have forgotten a lease; "+
			"if this is a new deployment, Bootstrap (quorumlock init) skips the wait", left)
	}
	return fmt.Errorf("cooling for %v more, until the leases that it may have forgotten are over", left)
}

// View is the verdict on all nodes at one moment. It never changes.
type View struct {
	Nodes   []Member
	Members string // the deployment's ids, as nodes store them
	Serving int
	// Conflict is set while the membership is in doubt. Nothing may be done then.
	Conflict error
}

// Assess judges the nodes.
func Assess(nodes []Node) *View {
	v := &View{Nodes: make([]Member, len(nodes))}
	for i, n := range nodes {
		v.Nodes[i] = judge(n)
	}
	v.settleRivals()
	v.Members = v.memberSet()
	v.Conflict = v.conflict()
	v.welcomeRetired()
	v.identify()
	v.Serving = v.Count(Serving)
	return v
}

// Count returns how many nodes are in any of the states.
func (v *View) Count(states ...State) int {
	count := 0
	for _, m := range v.Nodes {
		if slices.Contains(states, m.State) {
			count++
		}
	}
	return count
}

// Ready reports whether a lock can be granted.
func (v *View) Ready() bool { return v.Conflict == nil && v.Serving >= tally.Majority(len(v.Nodes)) }

// Misconfigured reports whether no lock can be granted until a setting changes.
func (v *View) Misconfigured() bool {
	return v.Conflict != nil || v.Count(Refused) >= tally.Blocking(len(v.Nodes))
}

// Only returns the view in which just these reports, by node, are known.
func (v *View) Only(reports []*script.Report) *View {
	nodes := make([]Node, len(v.Nodes))
	for i, m := range v.Nodes {
		if nodes[i] = m.Fail(m.Err); reports[i] != nil {
			nodes[i] = m.Record(reports[i], m.Heard)
		}
	}
	return Assess(nodes)
}

func judge(n Node) Member {
	m := Member{Node: n, ID: n.seenID}
	_, refused := errors.AsType[endpoint.Refusal](n.Err)
	switch {
	case refused:
		m.State, m.Cause = Refused, n.Err
	case n.Err != nil:
		m.State, m.Cause = Unreachable, n.Err
	case n.Report == nil:
		m.State, m.Cause = Unreachable, errNoContact
	case Unfit(n.Report) != nil:
		m.State, m.Cause = Refused, Unfit(n.Report)
	case n.Report.Retired != "":
		m.State, m.Cause = Refused, fmt.Errorf("it was retired in favour of the nodes %s; list those, or finish the resize", n.Report.Retired)
	case !n.Report.Admitted:
		m.State, m.Cause = Recovering, errRecovering
	case n.Report.Cooldown > 0:
		m.State = Cooling
	default:
		m.State = Serving
	}
	return m
}

// Unfit says why a server cannot be a node as it is set up, or returns nil.
func Unfit(r *script.Report) error {
	major, _, _ := strings.Cut(r.Version, ".")
	version, unversioned := strconv.Atoi(major)
	switch {
	case r.Denied != "":
		return fmt.Errorf("its ACL lacks %s on our keys; grant that with ACL SETUSER", r.Denied)
	case r.Cluster:
		return endpoint.ErrCluster
	case r.Replica:
		return endpoint.ErrReplica
	case unversioned == nil && version < 7:
		return fmt.Errorf("it runs Redis %s; upgrade it to 7.0 or later", r.Version)
	case r.Format != script.Format:
		return fmt.Errorf("it stores format %d and this client knows only format %d; upgrade quorumlock", r.Format, script.Format)
	case r.MaxMemory != "" && r.MaxMemory != "0" && r.Policy != "noeviction":
		return fmt.Errorf("it can evict a live lock (maxmemory-policy %s with a memory limit); set maxmemory-policy noeviction", r.Policy)
	}
	return nil
}

// EncodeMembers returns a set of ids as nodes store it.
func EncodeMembers(ids []string) string {
	text, _ := json.Marshal(slices.Sorted(slices.Values(ids)))
	return string(text)
}

// IDs undoes EncodeMembers.
func IDs(members string) (ids []string) {
	_ = json.Unmarshal([]byte(members), &ids)
	return ids
}
