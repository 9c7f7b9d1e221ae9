package sqlprogram

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// RowLookup finds one row of a source, by the text of its primary key's values.
type RowLookup struct {
	Generation
	Source Source
	Key    []string
}

// formatKeyCondition compares columns with the first parameters, whose types PostgreSQL infers from them.
func (l RowLookup) formatKeyCondition() string {
	parameters := make([]string, len(l.Key))
	for i := range l.Key {
		parameters[i] = fmt.Sprint("$", i+1)
	}
	return "(" + sqltext.FormatColumns("", l.Source.PrimaryKey) + ") = (" + sqltext.JoinList(parameters...) + ")"
}

// queryValue runs a query of one value under settings. Its parameters are the key's values, and then extraArgs.
func (l RowLookup) queryValue(ctx context.Context, tx pgx.Tx, settings map[string]string, destination any, query string, extraArgs ...any) error {
	args := []any{pgx.QueryExecModeDescribeExec}
	for _, value := range l.Key {
		args = append(args, value)
	}
	return runWithSettings(ctx, tx, settings, func() error { return tx.QueryRow(ctx, query, append(args, extraArgs...)...).Scan(destination) })
}

// ReadSourceRow returns the record text of the row's captured columns, or "" if it does not exist. relation is as for [Generation.Load].
func (l RowLookup) ReadSourceRow(ctx context.Context, writeTx pgx.Tx, relation string) (image string, err error) {
	err = l.queryValue(ctx, writeTx, l.Program.Settings, &image,
		"select coalesce(min("+sqltext.FormatRowText("", listNames(l.Source.Columns))+"), '') from "+relation+" where "+l.formatKeyCondition())
	return image, err
}

// IsInMirror reports whether the mirror has exactly image under the key, or no row if image is "".
func (l RowLookup) IsInMirror(ctx context.Context, readTx pgx.Tx, image string) (isEqual bool, err error) {
	// Both texts are the read database's, whose major version may differ.
	err = l.queryValue(ctx, readTx, l.GetSettings(), &isEqual, fmt.Sprintf(
		`select array(select %s from %s where %s) = array_remove(array[nullif($%d::text, '')::%[2]s::text collate "C"], null)`,
		sqltext.FormatRowText("", listNames(l.Source.Columns)), sqltext.QuoteName(l.Source.Mirror), l.formatKeyCondition(), len(l.Key)+1), image)
	return isEqual, err
}

// FindEqualKeys returns the indexes of the keys that equal l.Key as values, however they are spelled.
func (l RowLookup) FindEqualKeys(ctx context.Context, readTx pgx.Tx, keys [][]string) (indexes []int, err error) {
	var casts, arrays []string
	var columns []any
	for i, name := range l.Source.PrimaryKey {
		values := make([]string, len(keys))
		for row, key := range keys {
			values[row] = key[i]
		}
		column := l.Source.Columns[slices.Index(listNames(l.Source.Columns), name)]
		casts = append(casts, fmt.Sprintf("%s::%s as %[1]s", sqltext.QuoteName(name), column.Type))
		arrays, columns = append(arrays, fmt.Sprintf("$%d::text[]", len(l.Key)+i+1)), append(columns, values)
	}
	err = l.queryValue(ctx, readTx, l.GetSettings(), &indexes, fmt.Sprintf(
		`select array(select "$number" - 1 from (select "$number", %s from unnest(%s) with ordinality as %s) as keys where %s)`,
		sqltext.JoinList(casts...), sqltext.JoinList(arrays...), sqltext.FormatAlias("given", append(slices.Clone(l.Source.PrimaryKey), "$number")), l.formatKeyCondition()),
		columns...)
	return indexes, err
}
