package fencing

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// retirePage is about how many marks Retire looks at in one step, so that it
// never holds a store for long.
const retirePage = 500

// Retire deletes the marks that are at or below floor; see [Guard.Retire].
// It is safe beside other calls, and to repeat after an error.
func (g *SQL) Retire(ctx context.Context, floor Token) error {
	if err := floor.validate(); err != nil {
		return err
	}
	err := g.execAlone(ctx, g.sql.raiseFloor, int64(floor))
	afterAllNames := bytes.Repeat([]byte{0xff}, MaxResourceLen+1)
	for start := []byte{0}; err == nil && !bytes.Equal(start, afterAllNames); {
		end := afterAllNames
		err = g.retryLostRaces(ctx, func() error { return g.db.QueryRowContext(ctx, g.sql.pageEnd, start).Scan(&end) })
		if err == nil || errors.Is(err, sql.ErrNoRows) {
			err = g.execAlone(ctx, g.sql.deletePage, start, end, int64(floor), int64(floor))
		}
		start = end
	}
	if err != nil {
		return fmt.Errorf("fencing: retire marks: %w", err)
	}
	return nil
}

// execAlone commits one statement, at the level that locks least.
func (g *SQL) execAlone(ctx context.Context, query string, args ...any) error {
	options := &sql.TxOptions{Isolation: sql.LevelReadCommitted}
	if g.dialect == SQLite {
		options = nil
	}
	return g.retryLostRaces(ctx, func() error {
		tx, err := g.db.BeginTx(ctx, options)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // does nothing after Commit
		if _, err := tx.ExecContext(ctx, query, args...); err != nil {
			return err
		}
		return tx.Commit()
	})
}
