package fencing

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Dialect is the kind of database behind a [SQL] guard.
type Dialect int

// The databases that a [SQL] guard speaks to.
const (
	Postgres Dialect = iota + 1
	MySQL            // also MariaDB
	SQLite           // 3.35 or later
)

// The table has a row for each resource and slot, and one more for the floor.
// Names are bytes, so that no collation can merge two of them. Each accepted
// access after a row's first adds one to its reuses.
const (
	floorSlot    = "-2"
	isFloor      = "resource = 'floor' AND slot = " + floorSlot
	tableColumns = `
	slot INTEGER NOT NULL,
	exclusive_mark BIGINT NOT NULL,
	shared_mark BIGINT NOT NULL,
	reuses BIGINT NOT NULL,
	PRIMARY KEY (resource, slot)
)`
	intoTable = "INTO {table} (resource, slot, exclusive_mark, shared_mark, reuses) "
	byKey     = " WHERE resource = ? AND slot = ?"
)

// statements is the SQL of one dialect for one table.
type statements struct {
	schema string
	// raiseExclusive and raiseShared insert a claim's row, or raise it if the
	// claim is good. Either way they lock the row and no gap beside it, which
	// an UPDATE that finds no row would do in MySQL.
	raiseExclusive, raiseShared string
	readMarks, writeMarks       string
	// readFloor runs after prepareFloor, if any. Together they see the latest
	// floor or fail, however old the transaction's snapshot is.
	prepareFloor, readFloor string
	raiseFloor              string
	pageEnd, deletePage     string
}

func (d Dialect) statements(table string) statements {
	var s statements
	quote := `"`
	deletePage := "DELETE FROM {table} WHERE resource >= ? AND resource < ? AND slot <> " + floorSlot +
		" AND exclusive_mark <= ? AND shared_mark <= ?"
	switch d {
	case Postgres:
		s = onConflictStatements("BYTEA", "", "GREATEST")
		// DO NOTHING raises a serialization failure if the floor is newer than
		// the snapshot. FOR SHARE would too, but could starve Retire.
		s.readFloor = "WITH visible AS (INSERT " + intoTable + "VALUES ('floor', " + floorSlot + ", 0, 0, 0) " +
			"ON CONFLICT DO NOTHING) " + s.readFloor
		// A deleted row can no longer fail a snapshot that missed its last
		// access, so the floor's row takes that over.
		deletePage = "WITH gone AS (" + deletePage + " RETURNING 1) UPDATE {table} SET reuses = reuses + 1 " +
			"WHERE " + isFloor + " AND (SELECT COUNT(*) FROM gone) > 0"
	case SQLite:
		s = onConflictStatements("BLOB", " WITHOUT ROWID", "MAX")
	case MySQL:
		s, quote = mysqlStatements(), "`"
	default:
		panic(fmt.Sprintf("fencing: dialect %d is not Postgres, MySQL or SQLite", d))
	}
	s.deletePage = deletePage
	s.writeMarks = "UPDATE {table} SET exclusive_mark = ?, shared_mark = ?" + byKey
	s.pageEnd = "SELECT resource FROM {table} WHERE resource > ? ORDER BY resource LIMIT 1 OFFSET " + strconv.Itoa(retirePage-1)

	table = quote + strings.NewReplacer(quote, quote+quote, ".", quote+"."+quote).Replace(table) + quote
	for _, text := range []*string{
		&s.schema, &s.raiseExclusive, &s.raiseShared, &s.readMarks, &s.writeMarks,
		&s.prepareFloor, &s.readFloor, &s.raiseFloor, &s.pageEnd, &s.deletePage,
	} {
		for n := 1; d == Postgres && strings.Contains(*text, "?"); n++ {
			*text = strings.Replace(*text, "?", "$"+strconv.Itoa(n), 1)
		}
		*text = strings.ReplaceAll(*text, "{table}", table)
	}
	return s
}

func onConflictStatements(bytesType, tableOptions, greatest string) statements {
	upsert := func(values string) string {
		return "INSERT INTO {table} AS m (resource, slot, exclusive_mark, shared_mark, reuses) VALUES (" + values +
			") ON CONFLICT (resource, slot) DO UPDATE SET "
	}
	return statements{
		schema: "CREATE TABLE IF NOT EXISTS {table} (\n\tresource " + bytesType + " NOT NULL," + tableColumns + tableOptions,
		raiseExclusive: upsert("?, ?, ?, 0, 0") + "reuses = m.reuses + 1, exclusive_mark = excluded.exclusive_mark " +
			"WHERE m.exclusive_mark <= excluded.exclusive_mark AND m.shared_mark <= excluded.exclusive_mark RETURNING reuses",
		raiseShared: upsert("?, ?, 0, ?, 0") + "reuses = m.reuses + 1, shared_mark = " + greatest + "(m.shared_mark, excluded.shared_mark) " +
			"WHERE m.exclusive_mark <= excluded.shared_mark RETURNING reuses",
		readMarks: "SELECT exclusive_mark, shared_mark FROM {table}" + byKey,
		readFloor: "SELECT exclusive_mark FROM {table} WHERE " + isFloor,
		raiseFloor: upsert("'floor', "+floorSlot+", ?, 0, 0") +
			"exclusive_mark = excluded.exclusive_mark WHERE m.exclusive_mark < excluded.exclusive_mark",
	}
}

// Every read here is a locking read. A plain one would see an old snapshot,
// or start the caller's snapshot too early.
func mysqlStatements() statements {
	const (
		onDuplicate   = " ON DUPLICATE KEY UPDATE "
		goodExclusive = "GREATEST(exclusive_mark, shared_mark) <= VALUES(exclusive_mark)"
		goodShared    = "exclusive_mark <= VALUES(shared_mark)"
	)
	return statements{
		schema: "CREATE TABLE IF NOT EXISTS {table} (\n\tresource VARBINARY(" + strconv.Itoa(MaxResourceLen) + ") NOT NULL," +
			tableColumns + " ENGINE=InnoDB ROW_FORMAT=DYNAMIC",
		raiseExclusive: "INSERT " + intoTable + "VALUES (?, ?, ?, 0, 0)" + onDuplicate + "reuses = reuses + (" + goodExclusive + "), " +
			"exclusive_mark = IF(" + goodExclusive + ", VALUES(exclusive_mark), exclusive_mark)",
		raiseShared: "INSERT " + intoTable + "VALUES (?, ?, 0, ?, 0)" + onDuplicate + "reuses = reuses + (" + goodShared + "), " +
			"shared_mark = IF(" + goodShared + ", GREATEST(shared_mark, VALUES(shared_mark)), shared_mark)",
		readMarks:    "SELECT exclusive_mark, shared_mark FROM {table}" + byKey + " FOR UPDATE",
		prepareFloor: "INSERT IGNORE " + intoTable + "VALUES ('floor', " + floorSlot + ", 0, 0, 0)",
		readFloor:    "SELECT exclusive_mark FROM {table} WHERE " + isFloor + " LOCK IN SHARE MODE",
		raiseFloor: "INSERT " + intoTable + "VALUES ('floor', " + floorSlot + ", ?, 0, 0)" + onDuplicate +
			"exclusive_mark = GREATEST(exclusive_mark, VALUES(exclusive_mark))",
	}
}

// lostRace reports whether the database ended a statement in favour of
// another transaction, so that trying again can succeed. It goes by what
// drivers have in common, since this package imports none.
func (d Dialect) lostRace(err error) bool {
	switch d {
	case Postgres:
		state := postgresState(err)
		return state == "40001" || state == "40P01" // serialization failure, deadlock
	case MySQL:
		text := err.Error()
		return strings.Contains(text, "Error 1213") || strings.Contains(text, "Error 1020") // deadlock, row changed since the snapshot
	default:
		return strings.Contains(err.Error(), "database is locked")
	}
}

func postgresState(err error) string {
	var failure interface{ SQLState() string }
	if errors.As(err, &failure) {
		return failure.SQLState()
	}
	return ""
}
