package table

import (
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/projector/internal/model"
)

// missingRow describes the error for a statement that expected a row which its table does not have.
type missingRow struct {
	kind error
	row  string
}

var (
	missingUpdatedRow = &missingRow{model.ErrDamaged, "a row to update"}
	missingDeletedRow = &missingRow{model.ErrDamaged, "a row to delete"}
	missingSum        = &missingRow{model.ErrDamageSuspected, "a sum from which a contribution is subtracted"}
)

// Changes collects what one transaction does to one table.
type Changes struct {
	table           *Table
	types           *pgtype.Map
	cellBuffer, key []byte

	inserted, updated, deleted []Row
	changedColumns             [][]byte // for each updated row, a byte a column
	aggregateIDs               []string // for each expected row, its aggregate

	sums     []sum
	sumByKey map[string]int
}

// NewChanges starts an empty set of changes, whose values are encoded by types.
func (t *Table) NewChanges(types *pgtype.Map) *Changes { return &Changes{table: t, types: types} }

// RegisterArrayType makes a connection send an encoded array of rows unchanged.
func (t *Table) RegisterArrayType(connTypes *pgtype.Map) {
	if _, known := connTypes.TypeForOID(t.arrayOID); !known {
		connTypes.RegisterType(&pgtype.Type{Name: t.name + "[]", OID: t.arrayOID, Codec: pgtype.ByteaCodec{}})
	}
}

// ReplaceRows records that an aggregate which contributed before now contributes after.
func (c *Changes) ReplaceRows(before, after []Row) error {
	if c.table.kind == Sums {
		c.replaceSums(before, after)
		return nil
	}
	if len(before) == 0 && len(after) <= 1 {
		c.inserted = append(c.inserted, after...)
		return nil
	}
	unmatched := make(map[string]*Row, len(before))
	for i, row := range before {
		unmatched[string(c.encodeKey(row))] = &before[i]
	}
	for _, row := range after {
		old, existed := unmatched[string(c.encodeKey(row))]
		switch {
		case !existed:
			c.inserted = append(c.inserted, row)
		case old == nil:
			return fmt.Errorf("two rows have the same primary key, which violates %s", c.table.primaryKeyName)
		default:
			c.updateRow(*old, row)
		}
		unmatched[string(c.key)] = nil
	}
	for _, old := range unmatched {
		if old != nil {
			for _, i := range c.table.values {
				old.cells[i] = nil
			}
			c.deleted = append(c.deleted, *old)
		}
	}
	return nil
}

// encodeKey returns a buffer that the next call overwrites.
func (c *Changes) encodeKey(row Row) []byte {
	c.key = c.table.appendKey(c.key[:0], row)
	return c.key
}

func (c *Changes) updateRow(old, row Row) {
	changed := make([]byte, len(row.cells))
	for _, i := range c.table.values {
		if isSameCell(old.cells[i], row.cells[i]) {
			row.cells[i] = nil
		} else {
			changed[i] = 1
		}
	}
	if slices.Contains(changed, 1) {
		c.updated, c.changedColumns = append(c.updated, row), append(c.changedColumns, changed)
	}
}

// QueueRows moves the changes to rows so far into batch. Rows are deleted from the last table to the first and inserted
// from the first to the last, as foreign keys need.
func QueueRows(batch *pgx.Batch, tables []*Changes) {
	for _, c := range slices.Backward(tables) {
		c.queueStatement(batch, c.table.deleteSQL, missingDeletedRow, c.deleted)
	}
	for _, c := range tables {
		c.queueStatement(batch, c.table.updateSQL, missingUpdatedRow, c.updated, c.changedColumns)
		c.queueStatement(batch, c.table.insertSQL, nil, c.inserted)
		c.deleted, c.updated, c.inserted, c.changedColumns = nil, nil, nil, nil
	}
}

// queueStatement reports a call of freshet.raise_changed in sql as missing.
func (c *Changes) queueStatement(batch *pgx.Batch, sql string, missing *missingRow, rows []Row, moreArrays ...any) {
	if len(rows) == 0 {
		return
	}
	batch.Queue(sql, append([]any{c.table.encodeArray(rows)}, moreArrays...)...).Fn = func(results pgx.BatchResults) error {
		if _, err := results.Exec(); err != nil {
			if missing != nil && postgres.IsSerializationFailure(err) {
				return fmt.Errorf("%w: table %s: %s is missing", missing.kind, c.table.name, missing.row)
			}
			return fmt.Errorf("table %s: %w", c.table.name, err)
		}
		return nil
	}
}
