package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
	"go.uber.org/goleak"

	"github.com/quorumlock/quorumlock/chaos/cluster"
	"github.com/quorumlock/quorumlock/internal/testenv"
)

// patience bounds waits for what must happen; moment, for what must not.
const patience, moment = 20 * time.Second, 50 * time.Millisecond

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t testing.TB, config cluster.Config) *cluster.Cluster {
	t.Helper()
	c, err := cluster.Start(config)
	if config.Faketime && errors.Is(err, errors.ErrUnsupported) {
		testenv.Missing(t, "libfaketime")
	}
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// onEveryKind holds embedded nodes and real servers to the same behaviour.
func onEveryKind(t *testing.T, config cluster.Config, test func(*testing.T, *cluster.Cluster)) {
	t.Run("synctest", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, start(t, cluster.Config{Nodes: config.Nodes, InMemory: true})) })
	})
	t.Run("embedded", func(t *testing.T) { test(t, start(t, config)) })
	for i, binary := range testenv.RedisServers(t) {
		config.RedisServer = binary
		t.Run(fmt.Sprint("real", i), func(t *testing.T) { test(t, start(t, config)) })
	}
}

func dial(t testing.TB, client *cluster.Client, node *cluster.Node) redis.Conn {
	t.Helper()
	conn, err := redis.Dial("tcp", node.Addr(), redis.DialContextFunc(client.Dial), redis.DialReadTimeout(patience))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = conn.Do("PING")
	must(t, err)
	return conn
}

func run(t *testing.T, node *cluster.Node, command string, args ...any) string {
	t.Helper()
	reply, err := node.Do(command, args...)
	must(t, err)
	if text, ok := reply.([]byte); ok {
		return string(text)
	}
	return fmt.Sprint(reply)
}

func expect(t *testing.T, node *cluster.Node, key, want string) {
	t.Helper()
	if got := run(t, node, "GET", key); got != want {
		t.Fatalf("%s = %s, want %s", key, got, want)
	}
}

func await(t *testing.T, node *cluster.Node, want string) {
	const key = "k"
	t.Helper()
	for deadline := time.Now().Add(patience); run(t, node, "GET", key) != want && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	expect(t, node, key, want)
}

func send(t testing.TB, conn redis.Conn, command string, args ...any) {
	t.Helper()
	must(t, errors.Join(conn.Send(command, args...), conn.Flush()))
}

func expectSilence(t *testing.T, conn redis.Conn) {
	t.Helper()
	if reply, err := redis.ReceiveWithTimeout(conn, moment); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, %v; want a timeout", reply, err)
	}
}

func TestRestarts(t *testing.T) {
	onEveryKind(t, cluster.Config{Nodes: 1}, func(t *testing.T, c *cluster.Cluster) {
		node := c.Node(0)
		identity := func() string {
			info := run(t, node, "EVAL", "return redis.call('INFO', 'replication')", 0)
			return regexp.MustCompile(`master_replid:\w{40}`).FindString(info)
		}
		run(t, node, "HSET", "hash", "field", "value")
		run(t, node, "ZADD", "queue", 1800000000000001, "waiter")
		run(t, node, "SET", "k", "old", "EX", 1000)
		must(t, node.Snapshot())

		for _, step := range []struct {
			restart func() error
			want    string
		}{
			{node.RestartWithData, "new"},
			{node.RestartEmpty, "<nil>"},
			{node.RestartFromSnapshot, "old"},
			{func() error { return errors.Join(node.Kill(), node.RestartWithData()) }, "new"},
			{node.RestartFromSnapshot, "old"},
		} {
			run(t, node, "SET", "k", "new")
			conn, before := dial(t, c.NewClient(), node), identity()
			must(t, step.restart())
			expect(t, node, "k", step.want)
			if _, err := conn.Do("PING"); err == nil {
				t.Fatal("a connection outlived the server")
			}
			if identity() == before {
				t.Fatalf("identity is still %q", before)
			}
		}
		if ttl, _ := redis.Int(node.Do("TTL", "k")); ttl < 900 {
			t.Errorf("restored TTL = %d", ttl)
		}
		if got := run(t, node, "HGET", "hash", "field") + run(t, node, "ZCOUNT", "queue", 1800000000000001, 1800000000000001); got != "value1" {
			t.Errorf("restored %s", got)
		}

		conn, before := dial(t, c.NewClient(), node), identity()
		must(t, node.Flush())
		if keys, err := redis.Int(conn.Do("DBSIZE")); keys != 0 || err != nil || identity() != before {
			t.Errorf("after a flush: %d keys, %v, %s", keys, err, identity())
		}
		if stats := run(t, node, "INFO", "commandstats"); !strings.Contains(stats, "cmdstat_flushall:calls=1,") {
			t.Errorf("the flush left no trace in %s", stats)
		}
	})
}

func TestRestartsLoseDataWhateverTheFilesAreCalled(t *testing.T) {
	startWith := func(args ...string) *cluster.Node {
		node := start(t, cluster.Config{Nodes: 1, RedisServer: testenv.RedisServer(t), ServerArgs: args}).Node(0)
		run(t, node, "SET", "k", "v")
		must(t, node.RestartEmpty())
		expect(t, node, "k", "<nil>")
		return node
	}
	must(t, startWith("--dbfilename", "other.rdb").Snapshot())
	if err := startWith("--appendonly", "yes", "--appenddirname", "other").Snapshot(); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a snapshot that the append-only file would override: %v", err)
	}
}

func TestFrozenNodeRunsRequestsLate(t *testing.T) {
	onEveryKind(t, cluster.Config{Nodes: 1}, func(t *testing.T, c *cluster.Cluster) {
		node := c.Node(0)
		conn := dial(t, c.NewClient(), node)
		err := node.Freeze()
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip(err)
		}
		must(t, err)
		send(t, conn, "SET", "k", "late")
		expectSilence(t, conn)
		must(t, node.Thaw())
		await(t, node, "late")
	})
}

func TestNodeClockJumps(t *testing.T) {
	onEveryKind(t, cluster.Config{Nodes: 1, Faketime: true}, func(t *testing.T, c *cluster.Cluster) {
		node := c.Node(0)
		run(t, node, "SET", "short", "v", "EX", 100)
		run(t, node, "SET", "long", "v", "EX", 1000)
		must(t, node.JumpClock(500*time.Second))
		expect(t, node, "short", "<nil>")
		must(t, node.JumpClock(-2000*time.Second))
		must(t, node.RestartWithData())
		if ttl, _ := redis.Int(node.Do("TTL", "long")); ttl < 2450 || ttl > 2500 {
			t.Errorf("TTL = %d, want about 2500", ttl)
		}
		if pid := regexp.MustCompile(`process_id:(\d+)`).FindStringSubmatch(run(t, node, "INFO", "server")); pid != nil {
			if left, _ := filepath.Glob("/dev/shm/*faketime*_" + pid[1]); len(left) > 0 {
				t.Errorf("a kill would leave %v behind", left)
			}
		}
		now, err := redis.Int64s(node.Do("TIME"))
		must(t, err)
		if behind := time.Since(time.Unix(now[0], 0)); (behind - 1500*time.Second).Abs() > patience {
			t.Errorf("TIME is %v behind, want 1500s", behind)
		}
	})
}

func TestImpossibleFaultsAreErrors(t *testing.T) {
	node := start(t, cluster.Config{Nodes: 1}).Node(0)
	if node.Thaw() == nil || node.RestartFromSnapshot() == nil {
		t.Error("thawed a running node, or restored a snapshot that was never taken")
	}
	must(t, node.Kill())
	if node.Kill() == nil || node.Freeze() == nil || node.Flush() == nil {
		t.Error("broke a node that is down")
	}
	for _, config := range []cluster.Config{
		{Nodes: -1}, {Nodes: 100}, {ServerArgs: []string{"--maxmemory", "1mb"}},
		{RedisServer: "redis-server", InMemory: true}, {RedisServer: "no-such-redis-server"},
	} {
		if _, err := cluster.Start(config); err == nil {
			t.Errorf("Start(%+v) succeeded", config)
		}
	}

	node = start(t, cluster.Config{Nodes: 1, RedisServer: testenv.RedisServer(t), ServerArgs: []string{"--requirepass", "secret"}}).Node(0)
	must(t, node.Flush())
	if err := node.JumpClock(time.Second); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("JumpClock without Faketime = %v", err)
	}
	if node.Freeze() == nil && node.RestartWithData() == nil {
		t.Error("restarted a frozen server with data that it never saved")
	}
}

func TestEmbeddedNodeNeverLocksUp(t *testing.T) {
	for _, inMemory := range []bool{false, true} {
		c := start(t, cluster.Config{Nodes: 1, InMemory: inMemory})
		node := c.Node(0)
		deaf := dial(t, c.NewClient(), node)
		_, err := deaf.Do("SUBSCRIBE", "news")
		must(t, err)
		for range 20 {
			if got := run(t, node, "PUBLISH", "news", strings.Repeat("x", 1<<20)); got != "1" {
				t.Fatalf("PUBLISH reached %s subscribers", got)
			}
		}
		if _, err := node.Do("BLPOP", "list", 0); err == nil || !strings.Contains(err.Error(), "blocking") {
			t.Errorf("BLPOP = %v", err)
		}
		must(t, node.Freeze()) // Close must cope with this, and with the subscriber
	}
}

func TestEmbeddedKeysExpireOnTheFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := start(t, cluster.Config{Nodes: 1, InMemory: true}).Node(0)
		run(t, node, "SET", "k", "v", "PX", 5000)
		must(t, node.Snapshot())
		time.Sleep(4999 * time.Millisecond)
		expect(t, node, "k", "v")
		time.Sleep(time.Millisecond)
		expect(t, node, "k", "<nil>")
		if info := run(t, node, "INFO", "server"); !strings.Contains(info, "uptime_in_seconds:5\r\n") {
			t.Errorf("INFO server = %s", info)
		}
		must(t, node.RestartFromSnapshot())
		expect(t, node, "k", "<nil>")
	})
}
