package fencing

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// SQL fences data in a SQL database. It keeps its marks in a table there, and
// locks a mark's row for the length of each access. It is safe for concurrent use.
type SQL struct {
	db        *sql.DB
	dialect   Dialect
	table     string
	isolation sql.IsolationLevel
	sql       statements
}

// SQLOption configures [NewSQL].
type SQLOption func(*SQL)

// WithTable names the table of marks, as "name" or "schema.name". Each part is
// quoted. The default is quorumlock_marks.
func WithTable(name string) SQLOption { return func(g *SQL) { g.table = name } }

// WithIsolation sets the level of the transactions that the guard begins for
// an access. The default is the database's own. The guard is right at every level.
func WithIsolation(level sql.IsolationLevel) SQLOption { return func(g *SQL) { g.isolation = level } }

// NewSQL returns a guard for the data in db. It does no I/O, and panics if
// dialect is not one of this package's constants.
func NewSQL(db *sql.DB, dialect Dialect, opts ...SQLOption) *SQL {
	g := &SQL{db: db, dialect: dialect, table: "quorumlock_marks"}
	for _, opt := range opts {
		opt(g)
	}
	g.sql = dialect.statements(g.table)
	return g
}

// Schema returns the one statement that Migrate runs, for other migration tools.
func (g *SQL) Schema() string { return g.sql.schema }

// Migrate creates the table of marks if it is missing. Many processes may call
// it at once.
func (g *SQL) Migrate(ctx context.Context) error {
	create := func() error {
		_, err := g.db.ExecContext(ctx, g.sql.schema)
		return err
	}
	err := g.retryLostRaces(ctx, create)
	// PostgreSQL's IF NOT EXISTS fails the loser of a race, once the winner has committed.
	if state := postgresState(err); state == "23505" || state == "42P07" || state == "42710" {
		err = create()
	}
	if err != nil {
		return fmt.Errorf("fencing: create table %q: %w", g.table, err)
	}
	return nil
}

// Do runs fn in a transaction, alone on the resource, unless the resource has
// seen a higher token. Use it for an exclusive holder's reads as well as its
// writes. Fn runs at most once, and must not end the transaction.
//
// If fn fails or panics its writes are undone, but the mark stays: an error
// such as sql.ErrNoRows is a read too, and the caller may act on it. The mark
// of a [SQL.Check] that fn made is undone with its writes.
func (g *SQL) Do(ctx context.Context, resource string, token Token, fn func(tx *sql.Tx) error) error {
	return g.do(ctx, token.claimOn(resource), fn)
}

// DoRead is Do for a read lock; fn must only read. It raises the mark, so it
// needs the primary, and readers of one resource take turns.
func (g *SQL) DoRead(ctx context.Context, resource string, token SharedToken, fn func(tx *sql.Tx) error) error {
	return g.do(ctx, token.claimOn(resource), fn)
}

// DoSlot is Do for one slot of a semaphore.
func (g *SQL) DoSlot(ctx context.Context, resource string, token SlotToken, fn func(tx *sql.Tx) error) error {
	return g.do(ctx, token.claimOn(resource), fn)
}

func (g *SQL) do(ctx context.Context, c claim, fn func(*sql.Tx) error) error {
	if err := c.validate(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := limitNestedWait(cancel)
	tx, err := g.enter(ctx, c)
	if !stop() {
		cancel(ErrNested) // the timer has fired, but may not have run yet
	}
	if err != nil {
		return checkError(c, withCause(ctx, err))
	}

	returned := false
	defer func() {
		if !returned {
			_ = g.keepOnlyMark(ctx, tx, errors.New("panic")) // the panic is the report
		}
	}()
	if err = ctx.Err(); err == nil {
		err = runCallback(func() error { return fn(tx) })
	}
	returned = true
	if err != nil {
		return g.keepOnlyMark(ctx, tx, err)
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("fencing: commit: %w", withCause(ctx, err))
	}
	return nil
}

// enter returns a transaction that has passed the check and stands at a savepoint.
func (g *SQL) enter(ctx context.Context, c claim) (tx *sql.Tx, err error) {
	err = g.retryLostRaces(ctx, func() error {
		if tx, err = g.db.BeginTx(ctx, &sql.TxOptions{Isolation: g.isolation}); err != nil {
			return err
		}
		if err = g.check(ctx, tx, c); err == nil {
			_, err = tx.ExecContext(ctx, "SAVEPOINT quorumlock_marked")
		}
		if err != nil {
			_ = tx.Rollback() // err says more
		}
		return err
	})
	return tx, err
}

// keepOnlyMark ends the transaction of a callback that failed. Unless the mark
// commits, the failure is quoted and not wrapped, so that the caller does not
// act on a read that nothing protects.
func (g *SQL) keepOnlyMark(ctx context.Context, tx *sql.Tx, failure error) error {
	_, err := tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT quorumlock_marked")
	if err == nil {
		err = tx.Commit()
	} else {
		_ = tx.Rollback() // err says more
	}
	// A lost race is no read: it tells the caller to start again.
	if err == nil || g.dialect.lostRace(failure) {
		return failure
	}
	return fmt.Errorf("fencing: the callback failed (%s) and the mark could not be kept: %w", failure.Error(), withCause(ctx, err))
}

// retryLostRaces repeats step, which must hold none of the caller's work,
// until it ends some other way or ctx does.
func (g *SQL) retryLostRaces(ctx context.Context, step func() error) error {
	for limit := time.Millisecond; ; limit = min(2*limit, 50*time.Millisecond) {
		err := step()
		if err == nil || errors.Is(err, ErrStale) || !g.dialect.lostRace(err) {
			return err
		}
		select {
		case <-time.After(rand.N(limit)):
		case <-ctx.Done():
			return withCause(ctx, err)
		}
	}
}
