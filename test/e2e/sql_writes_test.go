package e2e

import (
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/sampledata"
)

const catalogSchemaSQL = `
	create table parents (id integer primary key, name text, divisor integer default 1, unused integer);
	create table children (id integer primary key, parent_id integer references parents on update cascade on delete cascade, amount numeric);
	create table ranks (position integer primary key deferrable initially deferred, name text);
	create table tags (name text);
	create table documents (id integer primary key, body text);
	create table readings (day integer, amount integer) partition by list (day);
	create table readings_1 partition of readings for values in (1);
	create table readings_2 partition of readings for values in (2);
	create type mood as enum ('sad', 'glad');
	create table samples (id integer primary key, f4 real, f8 float8, n numeric, i8 bigint, t text, c char(3), b bytea, d date, ts timestamp,
		tz timestamptz, tt timetz, iv interval, m money, j json, jb jsonb, u uuid, a text[], r tstzrange, ip inet, bits varbit, v tsvector, p point, e mood);
	insert into parents values (1, 'one'), (2, 'two'), (3, 'three');
	insert into children select n, 1 + n % 3, n * 1.5 from generate_series(1, 9) n;
	insert into ranks values (1, 'first'), (2, 'second');
	insert into readings values (1, 10), (1, 10), (2, 20)`

// applyCatalog applies the projection catalog, which has a source table of each kind.
func (f *fixture) applyCatalog() sqlFixture {
	s := f.newSQLFixture("catalog")
	s.commitChange(catalogSchemaSQL)
	s.views = []sampledata.View{
		{Name: "families", Query: `select p.id, name, 12 / divisor as ratio, sum(amount), count(c.id)
			from catalog_source.parents p left join catalog_source.children c on parent_id = p.id group by p.id`},
		{Name: "ranks", Query: `select * from catalog_source.ranks`},
		{Name: "tags", Query: `select * from catalog_source.tags`},
		{Name: "documents", Query: `select id, length(body), md5(body) from catalog_source.documents`},
		{Name: "days", Query: `select day, sum(amount), count(*) from catalog_source.readings group by day`},
		{Name: "samples", Query: `select * from catalog_source.samples`},
	}
	s.otherStatements = `create policy own_rows on tags using (name = current_user); create view tag_names as select name from tags`
	s.applyFile()
	return s
}

func runEveryStatementKind(s sqlFixture) {
	for _, statements := range []string{
		`insert into parents values (1, 'uno'), (4, 'four') on conflict (id) do update set name = excluded.name`,
		`merge into children using (values (1), (2), (10)) as v (id) on children.id = v.id
			when matched and v.id = 1 then delete when matched then update set amount = 0 when not matched then insert values (v.id, 4, 0.10)`,
		`insert into tags values ('a'), ('a')`,
		`update parents set id = 5 where id = 2`,
		`delete from parents where id = 3`,
		`update ranks set position = 3 - position`,
		`update parents set name = 'kept'; savepoint s; delete from parents; rollback to s; update children set amount = amount + 1`,
		`create function pg_temp.change_again() returns trigger language plpgsql as $$ begin
			update parents set name = 'again' where id = new.id and name <> 'again'; insert into tags values (new.name); return null; end $$;
			create trigger change_again after update on parents for each row execute function pg_temp.change_again();
			update parents set name = 'once'; drop trigger change_again on parents`,
		`set local session_replication_role = replica; update children set amount = -amount; insert into readings values (2, 1)`,
		`delete from tags where ctid = (select min(ctid) from tags where name = 'a')`,
	} {
		s.checkChange(statements)
	}

	_, err := s.writeDB.CopyFrom(s.t.Context(), pgx.Identifier{"catalog_source", "tags"}, []string{"name"}, pgx.CopyFromRows([][]any{{"copied"}, {nil}}))
	require.NoError(s.t, err)

	// Under a deferred key, the insert precedes the delete that it depends on, and commits after it.
	conn := connectSession(s.t, s.WriteDB)
	execInSession(s.t, conn, `begin; insert into catalog_source.ranks values (1, 'reused')`)
	s.checkChange(`delete from ranks where position = 1`)
	execInSession(s.t, conn, "commit")
}

func changePartitionsAndTruncate(s sqlFixture) {
	s.checkChange(`insert into readings_1 values (1, 5); update readings set day = 1 where amount = 20`)
	s.checkChange(`insert into tags values ('old'); truncate tags; insert into tags values ('new'), ('new')`)
	s.checkDDL(`create table readings_3 as select 3 as day, 30 as amount; alter table readings attach partition readings_3 for values in (3); drop table readings_1`)
	s.checkDDL(`truncate readings_3`)
}

func writeEdgeValues(s sqlFixture) {
	const settings = `set local datestyle = 'SQL, DMY'; set local intervalstyle = sql_standard; set local extra_float_digits = -3;
		set local timezone = 'Asia/Kathmandu'; set local bytea_output = escape;`
	s.checkChange(settings + `insert into samples values
		(1, 1.1754944e-38, 0.30000000000000004, 1.500, -9223372036854775808, e'"(a,\\b)"\n+(é😀', 'a', '\x00ff5c', '2030-02-01', '4713-01-01 BC',
			'1900-01-02 03:04:05.678901', '24:00+15:59', '-1 year +2 days -00:00:00.000001', '-92233720368547758.08', '{"a": 1,  "a": 2}', '[1.10, null]',
			gen_random_uuid(), '[0:1]={NULL,"NULL"}', '[2030-02-01,)', '::1/64', '0101', 'a:1A', '(0.1,1e300)', 'glad'),
		(2, 'NaN', '-0', 'Infinity', 0, '', '', '', 'infinity', '-infinity', 'infinity', '00:00-01', '0', 0, 'null', '""', null, '{}', 'empty', '0.0.0.0/0', '', '', '(NaN,0)', 'sad');
		insert into samples (id) values (3)`)
	s.checkChange(settings + `update samples set id = id + 10, n = n * 1.0`)
	s.checkChange(`delete from samples where id = 11`)
}

// writeLargeTransactions inserts rowCount rows, and updates them twice, the second time with a lost record.
func writeLargeTransactions(s sqlFixture, rowCount int) {
	s.commitChange(`insert into parents values (100, 'large')`)
	s.checkChange(fmt.Sprintf(`insert into children select 1000 + n, 100, 0 from generate_series(1, %d) n`, rowCount))
	stopReading := s.startWorkers(1, func(int) {
		var sum, count int
		err := s.readDB.QueryRow(s.t.Context(), `select sum, count from catalog.families where id = 100`).Scan(&sum, &count)
		if err != nil || count != rowCount || sum%rowCount != 0 {
			s.t.Errorf("expected a whole transaction of %d rows, got the sum %d and the count %d (error: %v)", rowCount, sum, count, err)
		}
		time.Sleep(20 * time.Millisecond)
	})
	const update = `update children set amount = amount + 1 where parent_id = 100`
	s.checkChange(update)
	token, allowResend := s.commitWithLostRecord(update)
	s.requireNotCovered(token, time.Now())
	allowResend()
	s.requireEqualOnceFresh()
	stopReading()
}

func writeLargeValue(s sqlFixture, valueSize int) {
	s.checkChange(fmt.Sprintf(`insert into documents select 1, string_agg(md5(n::text) || 'é', '') from generate_series(1, %d) n`, valueSize/34))
	s.checkChange(`update documents set body = body || '.'`)
	s.checkChange(`delete from documents`)
}

func commitRowThatFailsView(s sqlFixture) {
	token, committedAt := s.commitChange(`insert into parents values (50, 'zero', 0); insert into ranks values (50, 'withheld')`), time.Now()
	checkMessage(s.t, s.waitForReason(s.t, "view-failing"), "families", "division by zero")
	s.requireNotCovered(token, committedAt)
	require.Zero(s.t, queryScalar[int](s.t, s.readDB, `select count(*) from catalog.ranks where position = 50`))
	s.checkChange(`update parents set divisor = 4 where id = 50`)
	require.NoError(s.t, s.waitForToken(token, time.Minute))
}

// Blind inserts have no serialization failure without capture.
func runSerializableWriters(s sqlFixture) {
	runConcurrently(s.t, 200, func(i int) error {
		return pgx.BeginTxFunc(s.t.Context(), s.writeDB, pgx.TxOptions{IsoLevel: pgx.Serializable}, func(tx pgx.Tx) error {
			_, err := tx.Exec(s.t.Context(), strings.ReplaceAll(`insert into catalog_source.documents values (1000 + INDEX, ''); select pg_sleep(0.002);
				insert into catalog_source.readings values (2, INDEX); select freshet.get_token()`, "INDEX", fmt.Sprint(i)))
			return err
		})
	})
}
