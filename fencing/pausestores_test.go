//go:build unix

package fencing_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/gomodule/redigo/redis"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/internal/testenv"
)

// noGuard in place of a token makes an access go past the guard.
const noGuard fencing.Token = 0

// A stock is one number in some store, which two processes can reach.
type stock interface {
	read(ctx context.Context, token fencing.Token) (int64, error)
	write(ctx context.Context, token fencing.Token, amount int64) error
}

// A stockAddress is all that another process needs to reach a stock.
type stockAddress struct {
	Kind, Engine, Address, Data, Marks string
}

// A hook runs, once, in the middle of a stock's next access.
type hook struct{ next atomic.Pointer[func()] }

func (h *hook) set(fn func()) { h.next.Store(&fn) }

func (h *hook) run() {
	if fn := h.next.Swap(nil); fn != nil {
		(*fn)()
	}
}

func allStocks() map[string]func(*testing.T, *hook) stockAddress {
	stocks := map[string]func(*testing.T, *hook) stockAddress{
		"Redis": func(t *testing.T, _ *hook) stockAddress {
			return stockAddress{Kind: "redis", Address: startRedis(t, testenv.RedisServer(t)).Addr()}
		},
		"memory behind HTTP": serveStock,
	}
	for _, e := range engines {
		stocks[e.name] = func(t *testing.T, _ *hook) stockAddress {
			dsn := e.dsn(t)
			s := e.newStore(t, e.open(t, dsn), sql.LevelDefault)
			s.exec(t, "INSERT INTO "+s.data+" VALUES ('stock', 0)")
			return stockAddress{Kind: "sql", Engine: e.name, Address: dsn, Data: s.data, Marks: s.marks}
		}
		stocks[e.name+" with one column"] = func(t *testing.T, _ *hook) stockAddress {
			dsn := e.oneColumnDSN(t)
			oneColumn{e, e.open(t, dsn)}.create(t)
			return stockAddress{Kind: "column", Engine: e.name, Address: dsn}
		}
	}
	return stocks
}

// hasMiddle reports whether other things can happen during an access.
func (a stockAddress) hasMiddle() bool { return a.Kind == "sql" || a.Kind == "http" }

func (a stockAddress) open(t *testing.T, middle *hook) stock {
	for _, e := range engines {
		if e.name != a.Engine {
			continue
		}
		db := e.open(t, a.Address)
		if a.Kind == "column" {
			return columnStock{oneColumn{e, db}}
		}
		guard := fencing.NewSQL(db, e.dialect, fencing.WithTable(a.Marks))
		return sqlStock{&sqlStore{engine: e, db: db, guard: guard, data: a.Data}, middle}
	}
	if a.Kind == "redis" {
		return redisStock{connectRedis(t, a.Address)}
	}
	client := &http.Client{Transport: fencing.Transport{Base: new(http.Transport)}}
	t.Cleanup(client.CloseIdleConnections)
	return httpStock{httpStore{a.Address, client}}
}

type sqlStock struct {
	*sqlStore
	middle *hook
}

func (s sqlStock) access(ctx context.Context, token fencing.Token, statement func(*sql.Tx) error) error {
	if token == noGuard {
		return s.unguarded(ctx, statement)
	}
	return s.guard.Do(ctx, "stock", token, func(tx *sql.Tx) error {
		defer s.middle.run()
		return statement(tx)
	})
}

func (s sqlStock) read(ctx context.Context, token fencing.Token) (amount int64, err error) {
	err = s.access(ctx, token, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, "SELECT amount FROM "+s.data).Scan(&amount)
	})
	return amount, err
}

func (s sqlStock) write(ctx context.Context, token fencing.Token, amount int64) error {
	return s.access(ctx, token, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, s.bind("UPDATE "+s.data+" SET amount = $1"), amount)
		return err
	})
}

type columnStock struct{ oneColumn }

func (s columnStock) read(ctx context.Context, token fencing.Token) (amount int64, err error) {
	if token != noGuard {
		return s.oneColumn.read(ctx, token)
	}
	err = s.db.QueryRowContext(ctx, "SELECT amount FROM stock").Scan(&amount)
	return amount, err
}

func (s columnStock) write(ctx context.Context, token fencing.Token, amount int64) error {
	if token != noGuard {
		return s.oneColumn.write(ctx, token, amount)
	}
	_, err := s.db.ExecContext(ctx, s.bind("UPDATE stock SET amount = $1"), amount)
	return err
}

type redisStock struct{ redisStore }

func (s redisStock) access(ctx context.Context, token fencing.Token, name string, args ...any) (any, error) {
	if token == noGuard {
		return s.unguarded(ctx, name, args...)
	}
	replies, err := s.guard.Do(ctx, "stock", token, append(fencing.Command{name}, args...))
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}

func (s redisStock) read(ctx context.Context, token fencing.Token) (int64, error) {
	return redis.Int64(s.access(ctx, token, "GET", "stock"))
}

func (s redisStock) write(ctx context.Context, token fencing.Token, amount int64) error {
	_, err := s.access(ctx, token, "SET", "stock", amount)
	return err
}

func serveStock(t *testing.T, middle *hook) stockAddress {
	var guard fencing.Guard
	var amount atomic.Int64
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if value, err := strconv.ParseInt(r.URL.Query().Get("amount"), 10, 64); err == nil {
			amount.Store(value)
		}
		fmt.Fprint(w, amount.Load())
		middle.run()
	})
	mux := http.NewServeMux()
	mux.Handle("/unguarded/", handler)
	mux.Handle("/", guard.Middleware(func(*http.Request) string { return "stock" })(handler))
	return stockAddress{Kind: "http", Address: serve(t, mux).url}
}

type httpStock struct{ httpStore }

func (s httpStock) access(ctx context.Context, token fencing.Token, method string, query url.Values) (int64, error) {
	if token == noGuard {
		return httpStore{s.url + "/unguarded", s.client}.request(ctx, method, nil, query)
	}
	return s.request(ctx, method, token, query)
}

func (s httpStock) read(ctx context.Context, token fencing.Token) (int64, error) {
	return s.access(ctx, token, http.MethodGet, nil)
}

func (s httpStock) write(ctx context.Context, token fencing.Token, amount int64) error {
	_, err := s.access(ctx, token, http.MethodPut, url.Values{"amount": {fmt.Sprint(amount)}})
	return err
}
