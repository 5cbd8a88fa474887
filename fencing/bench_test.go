package fencing_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/gomodule/redigo/redis"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/internal/testenv"
)

// A meter counts round trips: each read from the network that follows a write.
type meter struct{ trips atomic.Int64 }

func (m *meter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &meteredConn{Conn: conn, meter: m}, nil
}

type meteredConn struct {
	net.Conn
	meter *meter
	asked atomic.Bool
}

func (c *meteredConn) Write(data []byte) (int, error) {
	c.asked.Store(true)
	return c.Conn.Write(data)
}

func (c *meteredConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if c.asked.Swap(false) {
		c.meter.trips.Add(1)
	}
	return n, err
}

// lastToken has as many digits as real tokens do.
var lastToken fencing.Token = 1_800_000_000_000_000

// run gives each access a new token, as one lease for each access would.
func (m *meter) run(b *testing.B, name string, access func(fencing.Token) error) {
	b.Run(name, func(b *testing.B) {
		next := func() {
			lastToken++
			if err := access(lastToken); err != nil {
				b.Fatal(err)
			}
		}
		next() // connects, prepares and makes the mark
		m.trips.Store(0)
		for b.Loop() {
			next()
		}
		b.ReportMetric(float64(m.trips.Load())/float64(b.N), "trips/op")
	})
}

func BenchmarkMemory(b *testing.B) {
	var (
		m     meter
		mu    sync.Mutex
		guard fencing.Guard
	)
	m.run(b, "unguarded", func(fencing.Token) error { mu.Lock(); defer mu.Unlock(); return nothing() })
	m.run(b, "Do", func(token fencing.Token) error { return guard.Do("stock", token, nothing) })
}

func (m *meter) open(b *testing.B, e *engine) *sql.DB {
	var db *sql.DB
	switch e {
	case postgres:
		config, err := pgx.ParseConfig(e.dsn(b))
		must(b, err)
		config.DialFunc = m.dial
		db = stdlib.OpenDB(*config)
	case mariaDB:
		config, err := mysql.ParseDSN(e.dsn(b) + "&interpolateParams=true")
		must(b, err)
		config.DialFunc = m.dial
		connector, err := mysql.NewConnector(config)
		must(b, err)
		db = sql.OpenDB(connector)
	default:
		return e.open(b, e.dsn(b))
	}
	b.Cleanup(func() { must(b, db.Close()) })
	return db
}

// The access is a transaction with one SELECT and one UPDATE.
func BenchmarkSQL(b *testing.B) {
	for _, e := range engines {
		b.Run(e.name, func(b *testing.B) {
			var m meter
			ctx := b.Context()
			s := e.newStore(b, m.open(b, e), sql.LevelDefault)
			s.exec(b, "INSERT INTO "+s.data+" VALUES ('stock', 0)")
			read := s.bind("SELECT amount FROM " + s.data + " WHERE name = $1")
			write := s.bind("UPDATE " + s.data + " SET amount = $1 WHERE name = $2")
			sell := func(tx *sql.Tx) error {
				var amount int64
				if err := tx.QueryRowContext(ctx, read, "stock").Scan(&amount); err != nil {
					return err
				}
				_, err := tx.ExecContext(ctx, write, amount-1, "stock")
				return err
			}
			m.run(b, "unguarded", func(fencing.Token) error { return s.unguarded(ctx, sell) })
			m.run(b, "Check", func(token fencing.Token) error { return s.joinOnce(ctx, "stock", token, sell) })
			m.run(b, "Do", func(token fencing.Token) error { return s.guard.Do(ctx, "stock", token, sell) })
			m.run(b, "DoFirstUse", func(token fencing.Token) error { return s.guard.Do(ctx, fmt.Sprint(token), token, sell) })
		})
	}
}

func BenchmarkRedis(b *testing.B) {
	var m meter
	ctx := b.Context()
	s := connectRedis(b, startRedis(b, testenv.RedisServer(b)).Addr(), redis.DialContextFunc(m.dial))
	m.run(b, "unguarded", func(fencing.Token) error {
		_, err := s.unguarded(ctx, "DECR", "stock")
		return err
	})
	m.run(b, "Do", func(token fencing.Token) error {
		_, err := s.guard.Do(ctx, "stock", token, fencing.Command{"DECR", "stock"})
		return err
	})
	m.run(b, "DoFirstUse", func(token fencing.Token) error {
		_, err := s.guard.Do(ctx, fmt.Sprint(token), token, fencing.Command{"DECR", "stock"})
		return err
	})
}

func TestRedisAccessIsOneRoundTrip(t *testing.T) {
	var m meter
	s := connectRedis(t, startRedis(t, testenv.RedisServer(t)).Addr(), redis.DialContextFunc(m.dial))
	for i, want := range []int64{2, 1, 1} { // the first loads the script
		_, err := s.guard.Do(t.Context(), fmt.Sprint("stock:", i/2), 5, fencing.Command{"GET", "stock"}, fencing.Command{"DECR", "stock"})
		must(t, err)
		wantEqual(t, "round trips", m.trips.Swap(0), want)
	}
}

func BenchmarkHTTP(b *testing.B) {
	var m meter
	var guard fencing.Guard
	handler := counterHandler(new(counters))
	plain, guarded := serve(b, handler), serve(b, guard.Middleware(byName)(handler))
	client := &http.Client{Transport: fencing.Transport{Base: &http.Transport{DialContext: m.dial}}}
	defer client.CloseIdleConnections()
	plain.client, guarded.client = client, client
	m.run(b, "unguarded", func(fencing.Token) error {
		_, err := plain.add(b.Context(), "stock", nil, -1)
		return err
	})
	m.run(b, "Middleware", func(token fencing.Token) error {
		_, err := guarded.add(b.Context(), "stock", token, -1)
		return err
	})
}
