package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/internal/testenv"
)

func TestPartitionIsPerClientAndNode(t *testing.T) {
	onEveryKind(t, cluster.Config{Nodes: 2}, func(t *testing.T, c *cluster.Cluster) {
		client := c.NewClient()
		conn := dial(t, client, c.Node(0))
		partition := client.Partition(0)
		dial(t, client, c.Node(1))
		dial(t, c.NewClient(), c.Node(0))
		if partition.Hits() != 0 {
			t.Error("other links met the partition")
		}

		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		if _, err := client.Dial(ctx, "tcp", c.Node(0).Addr()); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Dial = %v", err)
		}
		send(t, conn, "SET", "k", "late")
		expectSilence(t, conn) // which closes it
		expect(t, c.Node(0), "k", "<nil>")
		if partition.Hits() == 0 {
			t.Error("no hits")
		}
		partition.Heal()
		await(t, c.Node(0), "late")
	})
}

func TestOneWayPartitionHoldsReplies(t *testing.T) {
	onEveryKind(t, cluster.Config{Nodes: 1}, func(t *testing.T, c *cluster.Cluster) {
		client, node := c.NewClient(), c.Node(0)
		patient, hasty := dial(t, client, node), dial(t, client, node)
		first := client.Disturb(cluster.LinkFault{BlockReplies: true})
		client.Disturb(cluster.LinkFault{BlockReplies: true})
		first.Heal()
		send(t, patient, "INCR", "k")
		send(t, hasty, "INCR", "k")
		await(t, node, "2")
		expectSilence(t, hasty)
		client.Heal()
		_, err := redis.Int(patient.Receive())
		must(t, err)
	})
}

func TestLostReplyResetsTheConnectionOnHealing(t *testing.T) {
	onEveryKind(t, cluster.Config{Nodes: 1}, func(t *testing.T, c *cluster.Cluster) {
		client, node := c.NewClient(), c.Node(0)
		conn := dial(t, client, node)
		loss := client.LoseReplies()
		result := make(chan error)
		go func() {
			_, err := conn.Do("INCR", "k")
			result <- err
		}()
		for loss.Hits() == 0 {
			time.Sleep(time.Millisecond)
		}
		loss.Heal()
		if err := <-result; !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("INCR = %v", err)
		}
		expect(t, node, "k", "1")
	})
}

func TestDisconnectLosesHeldRequests(t *testing.T) {
	onEveryKind(t, cluster.Config{Nodes: 1}, func(t *testing.T, c *cluster.Cluster) {
		client, node := c.NewClient(), c.Node(0)
		conn := dial(t, client, node)
		client.Partition()
		send(t, conn, "SET", "k", "v")
		if n := client.Disconnect(); n != 1 {
			t.Errorf("Disconnect = %d", n)
		}
		must(t, c.Heal())
		time.Sleep(moment)
		expect(t, node, "k", "<nil>")
	})
}

func inMemory(t *testing.T, test func(*testing.T, *cluster.Client, *cluster.Node)) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, cluster.Config{Nodes: 1, InMemory: true})
		test(t, c.NewClient(), c.Node(0))
	})
}

func TestDelayKeepsOrderAndThroughput(t *testing.T) {
	for _, jitter := range []time.Duration{0, time.Millisecond} {
		inMemory(t, func(t *testing.T, client *cluster.Client, node *cluster.Node) {
			conn := dial(t, client, node)
			client.Delay(10 * time.Millisecond)
			client.Disturb(cluster.LinkFault{Jitter: jitter})
			began := time.Now()
			for range 100 {
				send(t, conn, "INCR", "k")
			}
			for want := 1; want <= 100; want++ {
				if got, err := redis.Int(conn.Receive()); got != want {
					t.Fatalf("reply %d = %d, %v", want, got, err)
				}
			}
			if extra := time.Since(began) - 10*time.Millisecond; extra < jitter || extra > 2*jitter {
				t.Errorf("100 requests took 10ms + %v with jitter %v", extra, jitter)
			}
		})
	}
}

func TestDelayedRequestLandsAfterANewerConnection(t *testing.T) {
	inMemory(t, func(t *testing.T, client *cluster.Client, node *cluster.Node) {
		old := dial(t, client, node)
		delay := client.Disturb(cluster.LinkFault{RequestDelay: time.Second})
		send(t, old, "APPEND", "k", "old")
		must(t, old.Close())
		delay.Heal()
		send(t, dial(t, client, node), "APPEND", "k", "new")
		await(t, node, "newold")
	})
}

func TestDialTakesARoundTripAndCountsAsAHit(t *testing.T) {
	inMemory(t, func(t *testing.T, client *cluster.Client, node *cluster.Node) {
		delay, began := client.Delay(time.Second), time.Now()
		_, err := client.Dial(t.Context(), "tcp", node.Addr())
		if err != nil || time.Since(began) != time.Second || delay.Hits() != 1 {
			t.Errorf("after %v and %d hits: %v", time.Since(began), delay.Hits(), err)
		}
	})
}

func TestPauseStopsClockAndNetwork(t *testing.T) {
	inMemory(t, func(t *testing.T, client *cluster.Client, node *cluster.Node) {
		writer, reader := dial(t, client, node), dial(t, client, node)
		send(t, reader, "PING")
		client.Pause()
		began := time.Now()
		woke := make(chan time.Duration)
		for _, step := range []func(){
			func() { client.Now() },
			func() { _, _ = writer.Do("SET", "k", "v") },
			func() { _, _ = reader.Receive() },
		} {
			go func() {
				step()
				woke <- time.Since(began)
			}()
		}
		time.Sleep(time.Second)
		expect(t, node, "k", "<nil>")
		client.Resume()
		for range 3 {
			if after := <-woke; after != time.Second {
				t.Errorf("woke after %v", after)
			}
		}
	})
}

func TestClientClock(t *testing.T) {
	inMemory(t, func(t *testing.T, client *cluster.Client, _ *cluster.Node) {
		client.JumpClock(time.Minute)
		client.DriftClock(-0.25)
		time.Sleep(4 * time.Second)
		client.DriftClock(0)
		time.Sleep(time.Hour)
		if ahead := time.Until(client.Now()); ahead != 59*time.Second {
			t.Errorf("ahead by %v", ahead)
		}
	})
}

func TestDialReachesOnlyLiveNodes(t *testing.T) {
	inMemory(t, func(t *testing.T, client *cluster.Client, node *cluster.Node) {
		if _, err := client.Dial(t.Context(), "tcp", "node-9.invalid:6379"); err == nil {
			t.Error("dialled outside the cluster")
		}
		must(t, node.Kill())
		if _, err := client.Dial(t.Context(), "tcp", node.Addr()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("Dial = %v", err)
		}
	})
}

// BenchmarkRoundTrip shows what a link costs and how true its delays are.
func BenchmarkRoundTrip(b *testing.B) {
	c := start(b, cluster.Config{Nodes: 1, RedisServer: testenv.RedisServer(b)})
	ping := func(conn redis.Conn) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				_, err := conn.Do("PING")
				must(b, err)
			}
		}
	}
	direct, err := redis.Dial("tcp", c.Node(0).Addr(), redis.DialReadTimeout(patience))
	must(b, err)
	defer direct.Close()
	b.Run("direct", ping(direct))
	for _, delay := range []time.Duration{0, time.Millisecond, 5 * time.Millisecond} {
		client := c.NewClient()
		client.Delay(delay)
		b.Run(fmt.Sprint("delay=", delay), ping(dial(b, client, c.Node(0))))
	}
}
