package embedded

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2/server"
)

// instance is one life of a server, from start to crash. Server.mu guards it.
type instance struct {
	data          *dataset
	commands      *server.Server
	conns         map[net.Conn]struct{}
	runID, replID string
	started       time.Time
	calls         map[string]int
}

func startInstance(data *dataset, now time.Time) (*instance, error) {
	// Dial is the only way to set miniredis up without a port.
	conn, err := data.Dial()
	if err != nil {
		return nil, err
	}
	i := &instance{
		data: data, commands: data.Server(), conns: map[net.Conn]struct{}{},
		runID: randomID(), replID: randomID(), started: now, calls: map[string]int{},
	}
	err = conn.Close()
	i.commands.Close() // waits for that connection's goroutines; Dispatch still works
	i.commands.SetPreHook(i.intercept)
	return i, err
}

func randomID() string {
	id := make([]byte, 20)
	_, _ = rand.Read(id) // never fails
	return fmt.Sprintf("%x", id)
}

func (i *instance) run(peer *server.Peer, command []string, now time.Time) {
	defer peer.Flush()
	if blocks(command) {
		peer.WriteError("ERR an embedded node does not support blocking commands")
		return
	}
	i.data.advance(now)
	i.commands.Dispatch(peer, command)
}

// blocks reports whether a command could wait, and so stall every other client.
func blocks(command []string) bool {
	switch strings.ToUpper(command[0]) {
	case "BLPOP", "BRPOP", "BRPOPLPUSH", "BLMOVE", "BLMPOP", "BZPOPMIN", "BZPOPMAX", "BZMPOP":
		return true
	case "XREAD", "XREADGROUP":
		return slices.ContainsFunc(command, func(arg string) bool { return strings.EqualFold(arg, "BLOCK") })
	}
	return false
}

// disconnect ends the goroutines that miniredis runs for a subscriber.
func (i *instance) disconnect(peer *server.Peer) {
	for _, command := range []string{"DISCARD", "UNSUBSCRIBE", "PUNSUBSCRIBE"} {
		i.commands.Dispatch(peer, []string{command})
	}
}

// intercept sees every command, also those of scripts.
func (i *instance) intercept(peer *server.Peer, command string, args ...string) (answered bool) {
	if i.commands.IsRegisteredCommand(command) {
		i.calls[command]++
	}
	if command != "INFO" {
		return false
	}
	if len(args) == 0 {
		args = []string{"server", "clients", "memory", "stats", "replication"}
	}
	var text strings.Builder
	for _, section := range args {
		i.writeInfo(&text, strings.ToLower(section))
	}
	peer.WriteBulk(strings.ReplaceAll(text.String(), "\n", "\r\n"))
	return true
}

func (i *instance) writeInfo(text *strings.Builder, section string) {
	switch section {
	case "server":
		fmt.Fprintf(text, "# Server\nredis_version:7.0.0\nredis_mode:standalone\nrun_id:%s\nuptime_in_seconds:%d\n",
			i.runID, i.data.now.Sub(i.started)/time.Second)
	case "clients":
		fmt.Fprintf(text, "# Clients\nconnected_clients:%d\n", len(i.conns))
	case "memory":
		text.WriteString("# Memory\nmaxmemory:0\nmaxmemory_policy:noeviction\n")
	case "stats":
		fmt.Fprintf(text, "# Stats\ntotal_commands_processed:%d\n", i.commands.TotalCommands())
	case "replication":
		fmt.Fprintf(text, "# Replication\nrole:master\nconnected_slaves:0\nmaster_replid:%s\nmaster_replid2:%040d\nmaster_repl_offset:0\nsecond_repl_offset:-1\n", i.replID, 0)
	case "commandstats":
		text.WriteString("# Commandstats\n")
		for _, command := range slices.Sorted(maps.Keys(i.calls)) {
			fmt.Fprintf(text, "cmdstat_%s:calls=%d,usec=0\n", strings.ToLower(command), i.calls[command])
		}
	}
}
