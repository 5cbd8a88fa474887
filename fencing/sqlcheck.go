package fencing

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// Tx is an open transaction: a *sql.Tx, or an ORM's wrapper of one. The guard
// never calls Rollback. It is here to keep out *sql.DB, on which a check
// would hold nothing.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Rollback() error
}

// Check joins the caller's transaction: if it returns nil, no other holder
// reaches the resource until tx ends. Call it before tx reads anything, and
// roll back on any error. Commit even if tx only read: a rollback takes the
// mark with it, and what tx read is then not protected.
func (g *SQL) Check(ctx context.Context, tx Tx, resource string, token Token) error {
	return g.join(ctx, tx, token.claimOn(resource))
}

// CheckRead is Check for a read lock. The transaction must not write the resource.
func (g *SQL) CheckRead(ctx context.Context, tx Tx, resource string, token SharedToken) error {
	return g.join(ctx, tx, token.claimOn(resource))
}

// CheckSlot is Check for one slot of a semaphore.
func (g *SQL) CheckSlot(ctx context.Context, tx Tx, resource string, token SlotToken) error {
	return g.join(ctx, tx, token.claimOn(resource))
}

func (g *SQL) join(ctx context.Context, tx Tx, c claim) error {
	if err := c.validate(); err != nil {
		return err
	}
	return checkError(c, g.check(ctx, tx, c))
}

func checkError(c claim, err error) error {
	if err == nil || errors.Is(err, ErrStale) {
		return err
	}
	return fmt.Errorf("fencing: check the token for %q: %w", c.resource, err)
}

// upsertResult is what the upsert of a claim did to its row.
type upsertResult int

const (
	rowRaised upsertResult = iota
	rowInserted
	rowUnknown // refused, or in MySQL perhaps inserted
)

func (g *SQL) check(ctx context.Context, tx Tx, c claim) error {
	result, err := g.upsert(ctx, tx, c)
	if err != nil || result == rowRaised {
		return err
	}
	if result == rowUnknown {
		var stored marks
		row := tx.QueryRowContext(ctx, g.sql.readMarks, []byte(c.resource), c.slot)
		if err := row.Scan((*int64)(&stored.exclusive), (*int64)(&stored.shared)); err != nil {
			return err
		}
		if _, err := c.raise(stored); err != nil {
			return err
		}
	}
	return g.applyFloor(ctx, tx, c)
}

func (g *SQL) upsert(ctx context.Context, tx Tx, c claim) (upsertResult, error) {
	query, args := g.sql.raiseExclusive, []any{[]byte(c.resource), c.slot, int64(c.token)}
	if c.shared {
		query = g.sql.raiseShared
	}
	if g.dialect == MySQL {
		result, err := tx.ExecContext(ctx, query, args...)
		if err != nil {
			return rowUnknown, err
		}
		// Two means changed. One means inserted, or unchanged if the
		// connection has clientFoundRows.
		affected, err := result.RowsAffected()
		if affected == 2 {
			return rowRaised, err
		}
		return rowUnknown, err
	}
	var reuses int64
	switch err := tx.QueryRowContext(ctx, query, args...).Scan(&reuses); {
	case errors.Is(err, sql.ErrNoRows):
		return rowUnknown, nil
	case err != nil:
		return rowUnknown, err
	case reuses == 0:
		return rowInserted, nil
	default:
		return rowRaised, nil
	}
}

// applyFloor judges a claim whose row is new, and so may replace a retired
// one. Retire commits the floor before it deletes, so a floor read after the
// insert covers any row that was there.
func (g *SQL) applyFloor(ctx context.Context, tx Tx, c claim) error {
	if g.sql.prepareFloor != "" {
		if _, err := tx.ExecContext(ctx, g.sql.prepareFloor); err != nil {
			return err
		}
	}
	var floor int64
	if err := tx.QueryRowContext(ctx, g.sql.readFloor).Scan(&floor); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	inserted, _ := c.raise(marks{})
	due, refusal := c.raise(marks{exclusive: Token(floor)})
	if due != inserted { // also on refusal, in case the caller commits regardless
		_, err := tx.ExecContext(ctx, g.sql.writeMarks, int64(due.exclusive), int64(due.shared), []byte(c.resource), c.slot)
		if err != nil {
			return err
		}
	}
	return refusal
}
