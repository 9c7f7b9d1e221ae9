package table

import (
	"bytes"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5/pgtype"
)

// Row is one contribution in PostgreSQL's binary format. It shares no memory with the value it was made from.
type Row struct {
	cells   [][]byte // by column; nil is NULL
	amounts []int64  // of a sum, whose cells hold its key alone
}

// Equal reports whether two contributions are the same.
func (r Row) Equal(other Row) bool {
	return slices.Equal(r.amounts, other.amounts) && slices.EqualFunc(r.cells, other.cells, isSameCell)
}

func isSameCell(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// HashRow returns a hash of seed and row. Digests are stored, so it must not change.
func (c *Changes) HashRow(seed uint64, row Row) uint64 {
	c.key = binary.BigEndian.AppendUint64(c.key[:0], seed)
	for _, cell := range row.cells {
		c.key = appendCell(c.key, cell)
	}
	for _, amount := range row.amounts {
		c.key = binary.BigEndian.AppendUint64(c.key, uint64(amount))
	}
	return xxhash.Sum64(c.key)
}

// EncodeRow reads a value of the struct type that the table was bound to.
func (c *Changes) EncodeRow(value reflect.Value) (Row, error) {
	t := c.table
	row := Row{cells: make([][]byte, len(t.columns))}
	if t.kind == Sums {
		row.amounts = make([]int64, 0, len(t.values))
		for n, i := range t.values {
			if row.amounts = append(row.amounts, value.FieldByIndex(t.columns[i].field).Int()); row.amounts[n] < 0 {
				t.hasNegativeAmount[n].Store(true)
			}
		}
	}
	for i, column := range t.columns {
		if column.field == nil || t.kind == Sums && !column.InKey {
			continue
		}
		var err error
		if row.cells[i], err = c.encodeCell(column.EncodeAs, value.FieldByIndex(column.field)); err != nil {
			return Row{}, fmt.Errorf("column %s: %w", column.Name, err)
		}
	}
	return row, nil
}

// Equal values must give equal bytes. A Go value has no repeated names, so looking for them is wasted time.
var jsonCell = json.JoinOptions(json.Deterministic(true), jsontext.AllowDuplicateNames(true))

func (c *Changes) encodeCell(oid uint32, field reflect.Value) ([]byte, error) {
	if field.Kind() == reflect.Pointer && field.IsNil() {
		return nil, nil
	}
	// Cells are sliced from a shared buffer, which saves an allocation for each.
	if cap(c.cellBuffer) < 256 {
		c.cellBuffer = make([]byte, 0, 4096)
	}
	cell, err := c.appendValue(c.cellBuffer, oid, field)
	if cell != nil {
		c.cellBuffer = cell[len(cell):]
	}
	return cell, err
}

func (c *Changes) appendValue(to []byte, oid uint32, field reflect.Value) ([]byte, error) {
	// Most cells are one of these two, and finding pgx's encoder takes far longer than using it.
	switch fieldType := field.Type(); {
	case oid == pgtype.TextOID && fieldType == reflect.TypeFor[string]():
		return append(to, field.String()...), nil
	case oid == pgtype.Int8OID && fieldType == reflect.TypeFor[int64]():
		return binary.BigEndian.AppendUint64(to, uint64(field.Int())), nil
	}
	value := field.Interface()
	isRaw := field.Kind() == reflect.String || field.Kind() == reflect.Slice && field.Type().Elem().Kind() == reflect.Uint8
	if (oid == pgtype.JSONOID || oid == pgtype.JSONBOID) && !isRaw {
		var err error
		if value, err = json.Marshal(value, jsonCell); err != nil {
			return nil, err
		}
	}
	return c.types.Encode(oid, pgtype.BinaryFormatCode, value, to)
}

func (t *Table) appendKey(key []byte, row Row) []byte {
	for _, i := range t.keys {
		key = appendCell(key, row.cells[i])
	}
	return key
}

// encodeArray returns rows as PostgreSQL's array_recv and record_recv read them.
func (t *Table) encodeArray(rows []Row) []byte {
	const dimensions, hasNulls, lowerBound = 1, 0, 1
	size := 20
	for _, row := range rows {
		size += 4 + row.computeSize()
	}
	array := make([]byte, 0, size)
	for _, word := range [...]uint32{dimensions, hasNulls, t.rowOID, uint32(len(rows)), lowerBound} {
		array = binary.BigEndian.AppendUint32(array, word)
	}
	for _, row := range rows {
		array = binary.BigEndian.AppendUint32(array, uint32(row.computeSize()))
		array = binary.BigEndian.AppendUint32(array, uint32(len(row.cells)))
		for i, cell := range row.cells {
			array = appendCell(binary.BigEndian.AppendUint32(array, t.columns[i].OID), cell)
		}
	}
	return array
}

func (r Row) computeSize() int {
	size := 4
	for _, cell := range r.cells {
		size += 8 + len(cell)
	}
	return size
}

func appendCell(to, cell []byte) []byte {
	const null = 0xFFFFFFFF
	if cell == nil {
		return binary.BigEndian.AppendUint32(to, null)
	}
	return append(binary.BigEndian.AppendUint32(to, uint32(len(cell))), cell...)
}
