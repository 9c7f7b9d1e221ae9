package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/readdb"
)

// Comparison checks a table, page by page, against all that should be in it. It must stay within one transaction,
// whose temporary table holds the keys and sums so far.
type Comparison struct {
	table    *Table
	conn     *pgx.Conn
	expected string
	report   func(aggregateID string, d readdb.Difference)
}

// BeginComparison starts a comparison that passes each difference to report. aggregateID is empty for a sum, and for
// a row that was not expected.
func (t *Table) BeginComparison(ctx context.Context, conn *pgx.Conn, report func(aggregateID string, d readdb.Difference)) (*Comparison, error) {
	c := &Comparison{table: t, conn: conn, expected: fmt.Sprint("pg_temp.expected_", t.rowOID), report: report}
	t.RegisterArrayType(conn.TypeMap())
	columns := t.formatColumns(t.keys, "%[1]s as c%[2]d", ", ")
	if t.kind == Sums {
		columns += t.formatColumns(t.values, ", 0::bigint as c%[2]d", "")
	}
	_, err := conn.Exec(ctx, fmt.Sprintf("create temp table %s on commit drop as select %s from %s limit 0", c.expected, columns, t.name))
	return c, err
}

// ExpectRows records rows that must be in the table, or that must be part of its sums.
func (c *Changes) ExpectRows(aggregateID string, rows []Row) {
	for _, row := range rows {
		if c.table.kind == Sums {
			c.addSum(row)
		} else {
			c.inserted, c.aggregateIDs = append(c.inserted, row), append(c.aggregateIDs, aggregateID)
		}
	}
}

// CheckPage compares the rows of one page, and keeps its sums for [Comparison.ReportRemainingDifferences].
func (c *Comparison) CheckPage(ctx context.Context, page *Changes) error {
	t := c.table
	if t.kind == Sums {
		keys, deltas, _ := page.listDeltas()
		if len(keys) == 0 {
			return nil
		}
		_, err := c.conn.Exec(ctx, fmt.Sprintf("insert into %s select %s%s from %s", c.expected,
			t.formatColumns(t.keys, "c%[2]d", ", "), t.formatColumns(t.values, ", delta%[2]d", ""), t.formatDeltaInput()), append([]any{t.encodeArray(keys)}, deltas...)...)
		return err
	}
	if len(page.inserted) == 0 {
		return nil
	}
	// Images are compared because some types, such as json, have no equality.
	written := slices.Concat(t.keys, t.values)
	return c.reportRows(ctx, fmt.Sprintf(`
		with d as (select * from %s), noted as (insert into %s select %s from d)
		select owner, %s from d left join %s t on %s where not record_image_eq(row(%s), row(%s))`,
		t.formatInput(", $2::text[]", ", owner"), c.expected, t.formatColumns(t.keys, "c%[2]d", ", "), c.formatSelectList(), t.name, t.formatKeyJoin(),
		t.formatColumns(written, "d.c%[2]d", ", "), t.formatColumns(written, "t.%[1]s", ", ")), t.encodeArray(page.inserted), page.aggregateIDs)
}

// ReportRemainingDifferences reports the rows that were not expected, and the sums that differ. A sum of zero equals no row.
func (c *Comparison) ReportRemainingDifferences(ctx context.Context) error {
	t, keys := c.table, c.table.formatColumns(c.table.keys, "c%[2]d", ", ")
	if _, err := c.conn.Exec(ctx, `set local enable_seqscan = on; set local enable_hashjoin = on; set local enable_mergejoin = on; analyze `+c.expected); err != nil {
		return err
	}
	if t.kind == Sums {
		return c.reportRows(ctx, fmt.Sprintf(`select '', %s from (select %s%s from %s group by %[2]s) d full join %[5]s t on %s where %s`,
			c.formatSelectList(), keys, t.formatColumns(t.values, ", sum(c%[2]d) as c%[2]d", ""), c.expected, t.name, t.formatKeyJoin(),
			t.formatColumns(t.values, "coalesce(d.c%[2]d, 0) <> coalesce(t.%[1]s, 0)", " or ")))
	}
	return c.reportRows(ctx, fmt.Sprintf(`select '', concat_ws(', ', %s), null::text[], array[%s]::text[] from %s t where not exists (select from %s d where %s)`,
		t.formatColumns(t.keys, "t.%[1]s", ", "), t.formatColumns(t.values, "t.%[1]s::text", ", "), t.name, c.expected, t.formatKeyJoin()))
}

// formatSelectList selects the key, and the values of d and t as text, or NULL for a side that has no row.
func (c *Comparison) formatSelectList() string {
	t := c.table
	side := func(column string) string {
		return fmt.Sprintf("case when %s is not null then array[%s]::text[] end", t.formatColumns(t.keys[:1], column, ""), t.formatColumns(t.values, column+"::text", ", "))
	}
	return fmt.Sprintf("concat_ws(', ', %s), %s, %s", t.formatColumns(t.keys, "coalesce(d.c%[2]d, t.%[1]s)", ", "), side("d.c%[2]d"), side("t.%[1]s"))
}

func (c *Comparison) reportRows(ctx context.Context, sql string, args ...any) error {
	rows, _ := c.conn.Query(ctx, sql, args...)
	var aggregateID, key string
	var expected, actual []*string
	_, err := pgx.ForEachRow(rows, []any{&aggregateID, &key, &expected, &actual}, func() error {
		c.report(aggregateID, readdb.Difference{Key: key, Write: c.formatMismatches(expected, actual), Read: c.formatMismatches(actual, expected)})
		return nil
	})
	return err
}

func (c *Comparison) formatMismatches(values, others []*string) string {
	if values == nil {
		return "no row"
	}
	var parts []string
	for n, i := range c.table.values {
		if value := formatNullable(values[n]); others == nil || value != formatNullable(others[n]) {
			parts = append(parts, fmt.Sprintf("%s = %.500s", c.table.columns[i].Name, value))
		}
	}
	if parts == nil {
		return "a row"
	}
	return strings.Join(parts, ", ")
}

func formatNullable(value *string) string {
	if value == nil {
		return "NULL"
	}
	return *value
}
