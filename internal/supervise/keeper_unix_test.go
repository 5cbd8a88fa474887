//go:build unix

package supervise

import (
	"encoding/gob"
	"io"
	"net"
	"testing"
	"time"
)

// A stopped holder reads nothing, and its socket fills up if the command stops
// often, as under cpulimit. A pipe with no buffer is full from the start.
func TestUnreadNewsDoesNotKeepTheCommandAlive(t *testing.T) {
	holder, theirs := net.Pipe()
	defer holder.Close()
	go keep(theirs)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	orders := gob.NewEncoder(holder)
	must(orders.Encode(order{Launch: &launch{Path: "/bin/sh", Args: []string{"sh", "-c", "kill -STOP $$"}}, Deadline: now() + time.Hour}))
	var first news
	must(gob.NewDecoder(holder).Decode(&first))
	_, err := io.ReadFull(holder, make([]byte, 1)) // of the news that it stopped
	must(err)

	must(orders.Encode(order{Deadline: now()}))
	for limit := time.Now().Add(20 * time.Second); !groupGone(first.Started); time.Sleep(sweepInterval) {
		if time.Now().After(limit) {
			killGroup(first.Started)
			t.Fatal("the command outlived its deadline")
		}
	}
}
