// Package table turns the rows that aggregates contribute to a read table, before and after a batch, into a few
// set-based statements.
//
// Rows are sent as one binary array of the table's own row type. That carries columns of any type, arrays included,
// and lets two rows be compared as bytes.
package table

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// Kind is how contributions to a table combine.
type Kind int

const (
	// Rows each belong to one aggregate.
	Rows Kind = iota
	// Sums with the same primary key add up.
	Sums
)

// Table is a read table, matched with the struct that describes its rows.
type Table struct {
	kind             Kind
	name             string // quoted, with its schema
	rowOID, arrayOID uint32
	columns          []column
	keys, values     []int // the columns that have a field

	primaryKeyName string
	// hasNegativeAmount says, for each of values, that a contribution to its sum has been negative.
	hasNegativeAmount []atomic.Bool

	insertSQL, updateSQL, deleteSQL, requireSumsSQL string
}

type column struct {
	Name      string
	OID       uint32
	EncodeAs  uint32 // differs from OID for enums and domains
	InKey     bool
	Mandatory bool

	field []int
}

// BindTable matches the fields of row with the columns of a table. A field goes to the column that its db tag names,
// or else to the one of its own name, ignoring case and underscores.
func BindTable(ctx context.Context, tx postgres.DB, qualifiedName string, kind Kind, row reflect.Type) (*Table, error) {
	t := &Table{kind: kind, name: qualifiedName}
	err := tx.QueryRow(ctx, `
		select t.oid, t.typarray, coalesce((select conname from pg_constraint where conrelid = t.typrelid and contype = 'p'), '')
		from pg_type t where t.typrelid = to_regclass($1)`, t.name).Scan(&t.rowOID, &t.arrayOID, &t.primaryKeyName)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, errors.New("the projection's Schema does not create it")
	} else if err != nil {
		return nil, err
	}
	rows, _ := tx.Query(ctx, `
		select attname, atttypid, case typtype when 'e' then 'text'::regtype::oid when 'd' then typbasetype else atttypid end,
			exists (select from pg_constraint where conrelid = attrelid and contype = 'p' and attnum = any(conkey)),
			attnotnull and not atthasdef and attidentity = ''
		from pg_attribute join pg_type on pg_type.oid = atttypid
		where attrelid = to_regclass($1) and attnum > 0 and not attisdropped order by attnum`, t.name)
	if t.columns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[column]); err != nil {
		return nil, err
	}
	if err := t.matchFields(row); err != nil {
		return nil, err
	}
	t.hasNegativeAmount = make([]atomic.Bool, len(t.values))
	t.buildStatements()
	return t, nil
}

func (t *Table) matchFields(row reflect.Type) error {
	var validationErrors []error
	addError := func(format string, args ...any) {
		validationErrors = append(validationErrors, fmt.Errorf(format, args...))
	}
	for _, field := range reflect.VisibleFields(row) {
		tag := field.Tag.Get("db")
		if !field.IsExported() || tag == "-" || field.Anonymous && tag == "" {
			continue
		}
		i := slices.IndexFunc(t.columns, func(c column) bool {
			return c.Name == tag || tag == "" && strings.EqualFold(strings.ReplaceAll(c.Name, "_", ""), field.Name)
		})
		if i < 0 {
			addError("it has no column for the field %s.%s", row.Name(), field.Name)
			continue
		}
		t.columns[i].field = field.Index
		if t.columns[i].InKey {
			t.keys = append(t.keys, i)
			continue
		}
		t.values = append(t.values, i)
		if t.kind == Sums && !reflect.Zero(field.Type).CanInt() {
			addError("%s.%s is summed, so it must be a signed integer, or else part of the primary key", row.Name(), field.Name)
		}
	}
	for _, c := range t.columns {
		if c.field == nil && (c.InKey || c.Mandatory) {
			addError("%s has no field for the column %s", row.Name(), c.Name)
		}
	}
	if !slices.ContainsFunc(t.columns, func(c column) bool { return c.InKey }) {
		addError("it has no primary key")
	}
	if t.kind == Sums && len(t.values) == 0 {
		addError("%s has nothing to sum", row.Name())
	}
	return errors.Join(validationErrors...)
}
