package sampledata

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/sqlprogram"
)

// GenerateTransaction returns statements that change each of sources, without foreign keys and user triggers.
func GenerateTransaction(random *rand.Rand, sources []sqlprogram.Source) string {
	statements := []string{"set local session_replication_role = replica;"}
	for _, source := range sources {
		statements = append(statements, generateChange(random, source))
	}
	return strings.Join(statements, "")
}

// generateChange returns a statement that inserts, updates, re-keys or deletes a few rows of a source. New values come from
// other rows, so that they join. Changes that break a constraint are skipped.
func generateChange(random *rand.Rand, source sqlprogram.Source) string {
	table := pgx.Identifier{source.Schema, source.Table}.Sanitize()
	chooseRow := func() string {
		return fmt.Sprintf("from %s offset (select count(*) * %d / 1000 from %[1]s) limit", table, random.IntN(1000))
	}
	column := source.Columns[random.IntN(len(source.Columns))]
	name, rows := pgx.Identifier{column.Name}.Sanitize(), "(tableoid, ctid) in (select tableoid, ctid "+chooseRow()+" 3)"
	key := source.Columns[0]
	newKey := fmt.Sprintf("%s + %d", key.Name, 1+random.IntN(9999))
	if !strings.Contains(key.Type, "int") {
		newKey = fmt.Sprintf("'%d'", random.IntN(9999))
	}
	var sql string
	switch random.IntN(5) {
	case 0:
		sql = fmt.Sprintf("create temporary table copied as select * %s 1; update copied set %s = %s; insert into %s table copied; drop table copied", chooseRow(), key.Name, newKey, table)
	case 1:
		sql = fmt.Sprintf("update %s set %s = %s where %s", table, key.Name, newKey, rows)
	case 2:
		sql = fmt.Sprintf("delete from %s where %s", table, rows)
	default:
		sql = fmt.Sprintf("update %s set %s = (select %[2]s %s 1) where %s", table, name, chooseRow(), rows)
	}
	return "do $$ begin " + sql + "; exception when integrity_constraint_violation then end $$;"
}
