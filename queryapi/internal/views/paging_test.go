package views_test

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// Each column has few values and some NULLs, and many rows are equal in every column.
const variedRowsSQL = `
	create extension citext; create type mood as enum ('sad', 'ok', 'happy'); create domain moody as mood; create domain price as numeric;
	create function pick(variadic choices text[]) returns text language sql as 'select choices[floor(random() * (cardinality(choices) + 1))]';
	select setseed(0.5);
	create table things as
	select nullif(n, 7 * (n / 7)) as id, pick('1', '2', '3')::int as small, pick('1.0', '1.00', '-2', 'NaN')::price as amount,
		pick('0', '-0', '0.1', '0.10000001', 'Infinity')::real as ratio, pick('', 'a', 'B', repeat('x', 150), repeat('x', 151)) as label,
		pick('a', 'A', 'b', 'B')::citext as folded, pick('a', 'a ', 'b')::bpchar as padded, pick('sad', 'happy', 'ok')::mood as mood,
		pick('sad', 'happy')::moody as moody, pick('2030-01-01 00:00:00.000001Z', 'infinity')::timestamptz as at, pick('t', 'f')::bool as flag,
		pick('1 day', '24 hours', '-1 s')::interval as span, pick('{"a": 1}', '[]', '7')::json as document, pick('(1,2)', '(0,0)')::point as spot,
		pick('{a,NULL}', '{}')::varchar[] as tags, pick('[1,3)', 'empty')::int4range as bounds
	from generate_series(1, 36) as n;
	insert into things select t.* from (select * from things where id is null limit 3) t, generate_series(1, 5)`

func TestPagesConcatenateToOrderBy(t *testing.T) {
	f := newFixture(t, variedRowsSQL, `
		create materialized view keyed as select * from things;
		create unique index on keyed (id); create index on keyed (small, id); create index on keyed (label desc, amount); create index on keyed (mood, lower(label));
		create materialized view keyless as select * from things;
		create index on keyless (ratio, folded nulls first);
		create materialized view narrow as select small, amount, document from things;
		create view plain as select id / 3 as id, small, amount, label, document from keyed`)
	client := f.startServer(nil)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("FRESHET_TEST_SEED"), "1"), 10, 64)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(seed, 0))
	queryStrings := func(sql string) []string {
		rows, _ := f.db.Query(t.Context(), sql)
		values, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(t, err, sql)
		return values
	}
	f.executeSQL(`alter database ` + f.db.Config().ConnConfig.Database + ` set timezone = 'UTC'`)
	f.db.Reset()

	for _, view := range []string{"keyed", "keyless", "narrow", "plain"} {
		columns := queryStrings(`select attname::text from pg_attribute where attrelid = 'shop.` + view + `'::regclass order by attnum`)
		// Every column leads an order twice, and two queries have no order.
		for _, leading := range slices.Concat([]string{"", ""}, columns, columns) {
			var order, orderBy []string
			for i := 0; leading != "" && (i == 0 || random.IntN(2) == 0); i, leading = i+1, columns[random.IntN(len(columns))] {
				direction, nulls := []string{"", ".asc", ".desc"}[random.IntN(3)], []string{"", "", ".nullsfirst", ".nullslast"}[random.IntN(4)]
				expression := leading
				if slices.Contains([]string{"document", "spot", "moody"}, leading) {
					expression += `::text collate "C"`
				}
				order, orderBy = append(order, leading+direction+nulls), append(orderBy, expression+strings.NewReplacer(".nulls", " nulls ", ".", " ").Replace(direction+nulls))
			}
			filter := [][2]string{{"", "true"}, {"", "true"}, {"&small=eq.2", "small = 2"}, {"&amount=not.is.null", "amount is not null"}}[random.IntN(4)]
			target := fmt.Sprintf("%s%s?order=%s&limit=%d%s", shopPath, view, strings.Join(order, ","), 1+random.IntN(9), filter[0])

			var expected []string
			ranks := map[string]int{}
			for _, row := range queryStrings(fmt.Sprintf(`select rank() over (order by %s) || ' ' || to_json(v.*) from shop.%s v where %s`,
				cmp.Or(strings.Join(orderBy, ", "), "true"), view, filter[1])) {
				rank, item, _ := strings.Cut(row, " ")
				ranks[item], _ = strconv.Atoi(rank)
				expected = append(expected, item)
			}
			actual := readAllPages(t, client, target, nil)
			require.NotEmpty(t, actual)
			require.Equal(t, slices.Sorted(slices.Values(expected)), slices.Sorted(slices.Values(actual)), "seed %d: %s", seed, target)
			require.True(t, slices.IsSortedFunc(actual, func(a, b string) int { return ranks[a] - ranks[b] }), "seed %d: %s", seed, target)
		}
	}
}

const numbersSQL = `create table numbers as select n as id, mod(n, 2) as parity, n as total from generate_series(1, %d) as n`

func TestWritesAndCutoversBetweenPagesMoveNoRow(t *testing.T) {
	const file = `
		create materialized view keyed as select %[1]s from numbers; create unique index on keyed (id);
		create materialized view keyless as select %[1]s from numbers;
		create materialized view duplicates as select parity %[2]s from numbers`
	f := newFixture(t, fmt.Sprintf(numbersSQL, 12), fmt.Sprintf(file, "id, parity, total", ""))
	client := f.startServer(nil)
	for _, view := range []string{"keyed", "keyless"} {
		target := shopPath + view + "?select=id&order=parity.desc&limit=5"
		expected := readAllPages(t, client, target, nil)
		require.Equal(t, expected, readAllPages(t, client, target, func(p page) {
			f.changeRows(`update ` + view + ` set total = total + 100; delete from ` + view + ` where id = ('` + string(p.Items[0]) + `'::json ->> 'id')::int`)
		}))
	}

	f.applyFile(fmt.Sprintf(file, "id, parity, total", ""))
	expected, cursors := map[string][]jsontext.Value{}, map[string]string{}
	for _, target := range []string{"keyed?select=id", "keyless?select=id", "duplicates?select=parity"} {
		expected[target], cursors[target] = readPage(t, client, shopPath+target).Items[5:], *readPage(t, client, shopPath+target+"&limit=5").NextCursor
	}
	f.applyFile(fmt.Sprintf(file, "id::bigint, parity, total::text, 1 as added", ", 1 as added"))
	for target, cursor := range cursors {
		require.Equal(t, expected[target], readPage(t, client, shopPath+target+"&cursor="+cursor).Items, target)
	}
	f.applyFile(fmt.Sprintf(file, "id::text", ""))
	require.Contains(t, client.ReadBody(shopPath+"keyed?cursor="+cursors["keyed?select=id"], http.StatusBadRequest), "retyped")
}

func TestDeepPageExaminesFewRows(t *testing.T) {
	f := newFixture(t, fmt.Sprintf(numbersSQL, 9000), `
		create materialized view keyed as select id, parity, nullif(total / 4, total / 8 * 2) as total from numbers;
		create unique index on keyed (id); create index on keyed (parity, id); create index on keyed (total desc, id);
		create materialized view keyless as select total / 3 as total from numbers; create index on keyless (total);
		create view plain as select * from keyed where id > 0`)
	client, pool := f.startSingleConnectionServer(nil)
	f.db.Reset() // so that the backfill's sessions report their reads
	countReadRows := func() int64 { return f.sumStatistics(pool, "seq_tup_read + idx_tup_fetch") }
	for _, query := range []string{"keyed?", "keyed?order=parity.desc", "keyed?order=total", "keyed?parity=eq.1", "keyless?", "plain?order=id.desc"} {
		before := countReadRows()
		items := readAllPages(t, client, shopPath+query+"&limit=200&select=total", nil)
		require.Less(t, countReadRows()-before, int64(len(items))*3/2, query)
	}
}
