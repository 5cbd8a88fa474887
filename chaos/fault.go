package chaos

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize/english"
)

// FaultKind is a way to break things.
type FaultKind string

// Faults of nodes.
const (
	NodeLoss            FaultKind = "node-loss"         // down For, then back empty
	RestartEmpty        FaultKind = "restart-empty"     // back at once
	RestartWithData     FaultKind = "restart-with-data" // down For, then back with every write
	RestartFromSnapshot FaultKind = "restart-snapshot"  // after For, back to the data that it had At
	Flush               FaultKind = "flush"
	Freeze              FaultKind = "freeze"
	MajorityLoss        FaultKind = "majority-loss"   // RestartEmpty of most of the nodes
	NodeClockJump       FaultKind = "node-clock-jump" // by Amount, and back after For
)

// Faults of clients, and of their links to the nodes.
const (
	Partition     FaultKind = "partition"      // what was sent meanwhile is lost
	BlockRequests FaultKind = "block-requests" // they arrive late
	BlockReplies  FaultKind = "block-replies"
	Delay         FaultKind = "delay" // a round trip of Amount, and up to as much again in jitter
	LoseReplies   FaultKind = "lose-replies"
	Pause         FaultKind = "pause" // of the whole process, renewal included
	// ClockSkew puts the client's clock Amount ahead of the other clients', or
	// behind. It only ever steps clocks forward, so leases must still not overlap.
	ClockSkew       FaultKind = "clock-skew"
	ClientClockJump FaultKind = "client-clock-jump" // by Amount, and back after For
)

// Values of Fault.Client that are not an index.
const (
	// Holder is the next client to call Section.Work with a lease that is not
	// shared. That section goes on until the fault ends, or its lease does. The
	// fault waits for a holder, and all later faults move back by as much.
	Holder     = -1
	AllClients = -2
)

// Fault is one step of a scenario.
type Fault struct {
	Kind FaultKind
	At   time.Duration // from the start of the run
	// For is the least length. A fault of links stays until traffic has met it.
	// A Holder's pause past the TTL stays, up to five times as long, until
	// another holder has finished a section.
	For time.Duration
	// Nodes are the indexes of the nodes, or of the links' far ends. A fault of
	// links takes none to mean all.
	Nodes []int
	// Client is an index, Holder or AllClients. A fault of nodes ignores it,
	// except that Holder makes it strike under a live lease.
	Client int
	Amount time.Duration
}

// DefaultFaults returns the kinds that stay within quorumlock's assumptions and
// cost no blind wait: all but the clock jumps and MajorityLoss.
func DefaultFaults() []FaultKind {
	return []FaultKind{
		NodeLoss, RestartEmpty, RestartWithData, RestartFromSnapshot, Flush, Freeze,
		Partition, BlockRequests, BlockReplies, Delay, LoseReplies, Pause, ClockSkew,
	}
}

// AllFaults returns every kind.
func AllFaults() []FaultKind {
	return append(DefaultFaults(), MajorityLoss, NodeClockJump, ClientClockJump)
}

func (k FaultKind) ofNodes() bool {
	return slices.Contains([]FaultKind{NodeLoss, RestartWithData, RestartFromSnapshot, Freeze, NodeClockJump}, k) || k.instant()
}

func (k FaultKind) instant() bool     { return k == RestartEmpty || k == Flush || k == MajorityLoss }
func (k FaultKind) jumpsClocks() bool { return k == NodeClockJump || k == ClientClockJump }

func (k FaultKind) validate() error {
	if !slices.Contains(AllFaults(), k) {
		return fmt.Errorf("unknown fault %q: the kinds are %v", k, AllFaults())
	}
	return nil
}

func (f Fault) validate(nodes, clients int) error {
	distinct := slices.Compact(slices.Sorted(slices.Values(f.Nodes)))
	var problem string
	switch {
	case f.Kind.validate() != nil:
		return f.Kind.validate()
	case f.At < 0 || f.For < 0 || f.At > maxDuration || f.For > maxDuration:
		problem = fmt.Sprintf("At and For from 0 to %v", maxDuration)
	case f.For == 0 && !f.Kind.instant():
		problem = "a length, in For"
	case f.Kind == Delay && f.Amount <= 0:
		problem = "a positive Amount"
	case f.Amount == 0 && (f.Kind.jumpsClocks() || f.Kind == ClockSkew):
		problem = "an Amount"
	case f.Client < AllClients || f.Client >= clients:
		problem = fmt.Sprintf("a client from 0 to %d, Holder or AllClients", clients-1)
	case f.Kind == ClockSkew && f.Client == AllClients:
		problem = "one client"
	case f.Kind.ofNodes() && len(f.Nodes) == 0:
		problem = "Nodes"
	case len(distinct) != len(f.Nodes), len(distinct) > 0 && (distinct[0] < 0 || distinct[len(distinct)-1] >= nodes):
		problem = fmt.Sprintf("distinct nodes from 0 to %d", nodes-1)
	case f.Kind == MajorityLoss && len(f.Nodes) <= nodes/2:
		problem = "a majority of the nodes"
	default:
		return nil
	}
	return fmt.Errorf("the %s at %v needs %s", f.Kind, f.At, problem)
}

// describe says in words what the fault did to these clients.
func (f Fault) describe(clients []int, config Config) string {
	nodes, who := list("node", f.Nodes, config.Cluster.Nodes), list("client", clients, config.Clients)
	if f.Client == Holder {
		who += " (holding a lock)"
	}
	length, amount := f.For.Round(time.Millisecond).String(), f.Amount.Round(time.Millisecond).String()
	return map[FaultKind]string{
		NodeLoss:            nodes + " down for " + length + ", then back empty",
		RestartEmpty:        nodes + " restarted empty",
		RestartWithData:     nodes + " down for " + length + ", then back with data",
		RestartFromSnapshot: nodes + " restarted from a snapshot " + length + " old",
		Flush:               nodes + " flushed",
		Freeze:              nodes + " frozen for " + length,
		MajorityLoss:        nodes + " restarted empty together",
		NodeClockJump:       "clock of " + nodes + " off by " + amount + " for " + length,
		Partition:           who + " cut off from " + nodes + " for " + length,
		BlockRequests:       "requests from " + who + " to " + nodes + " held for " + length,
		BlockReplies:        "replies to " + who + " from " + nodes + " held for " + length,
		Delay:               who + " delayed " + amount + " plus jitter to " + nodes + " for " + length,
		LoseReplies:         "replies to " + who + " from " + nodes + " lost for " + length,
		Pause:               who + " paused for " + length,
		ClockSkew:           "clock of " + who + " skewed by " + amount + " for " + length,
		ClientClockJump:     "clock of " + who + " off by " + amount + " for " + length,
	}[f.Kind]
}

func list(noun string, indexes []int, all int) string {
	if len(indexes) == 0 || len(indexes) == all {
		return "all " + noun + "s"
	}
	var words []string
	for _, index := range indexes {
		words = append(words, strconv.Itoa(index))
	}
	return english.PluralWord(len(indexes), noun, "") + " " + english.WordSeries(words, "and")
}
