package sqlcompiler_test

import (
	"runtime"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/sqlprogram"
)

// compareSource compares the only source, and returns its row count.
func (f *fixture) compareSource(added []sqlprogram.Images, visit func(pgx.Tx, sqlprogram.Images) error) (rowCount int64) {
	f.t.Helper()
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead}
	require.NoError(f.t, pgx.BeginTxFunc(f.ctx, f.readDB, options, func(readTx pgx.Tx) error {
		comparer, err := f.generation.BeginComparison(f.ctx, readTx)
		require.NoError(f.t, err)
		require.NoError(f.t, comparer.AddImages(f.ctx, added))
		return pgx.BeginTxFunc(f.ctx, f.writeDB, options, func(writeTx pgx.Tx) error {
			rowCount, err = comparer.CompareSource(f.ctx, writeTx, 0, f.listRelations()[0], func(images sqlprogram.Images) error { return visit(readTx, images) })
			return err
		})
	}))
	return rowCount
}

func (f *fixture) listDifferences(added []sqlprogram.Images) (pages []sqlprogram.Images) {
	f.t.Helper()
	f.compareSource(added, func(_ pgx.Tx, images sqlprogram.Images) error {
		pages = append(pages, images)
		return nil
	})
	return pages
}

func TestComparerCountsEqualRows(t *testing.T) {
	f := newFixture(t, "create table t (n numeric); insert into t values (1.0), (2), (2), (2), (null)")
	f.installQueries("v", "table t")
	f.execute(f.writeDB, "insert into t values (3)")
	added := f.takeImages()
	require.Empty(t, f.listDifferences(added))
	f.execute(f.writeDB, "delete from t where n < 3; insert into t values (1.00), (2), (null), (null)")
	pages := f.listDifferences(added)
	require.Len(t, pages, 1)
	require.ElementsMatch(t, []string{"(1.0)", "(2)", "(2)"}, pages[0].Old)
	require.ElementsMatch(t, []string{"(1.00)", "()", "()"}, pages[0].New)
}

func TestComparerIsExactForEveryType(t *testing.T) {
	schema, inserts := formatEdgeValues()
	f := newFixture(t, schema+"alter table t add primary key (id);"+inserts)
	f.installQueries("v", "table t")
	f.execute(f.readDB, unusualSettings)
	f.execute(f.writeDB, "set timezone = 'America/St_Johns'; set bytea_output = escape;"+inserts+unusualSettings)
	require.Empty(t, f.listDifferences(f.takeImages()))
	f.execute(f.writeDB, "delete from t where id % 3 = 0; update t set c1 = 7 where id % 3 = 1")
	f.compareSource(nil, func(tx pgx.Tx, images sqlprogram.Images) error {
		_, err := f.generation.Maintain(f.ctx, tx, []sqlprogram.Images{images})
		return err
	})
	require.Empty(t, f.listDifferences(nil))
	require.Equal(t, []string{"SQL, DMY"}, f.queryStrings(f.readDB, "show datestyle"))
	f.execute(f.readDB, "reset all")
	f.execute(f.writeDB, "reset all")
	f.checkViews("the repair")
}

func TestComparerMemoryIsBounded(t *testing.T) {
	f := newFixture(t, "create table t (id integer)")
	f.installQueries("v", "table t")
	f.execute(f.writeDB, "drop schema capture cascade; insert into t select generate_series(1, 1000000)")
	readHeapSize := func() int64 {
		var statistics runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&statistics)
		return int64(statistics.HeapAlloc) //nolint:gosec // far below the limit
	}
	initialSize, imageCount := readHeapSize(), 0
	rowCount := f.compareSource(nil, func(_ pgx.Tx, images sqlprogram.Images) error {
		require.Less(t, len(images.New), 10_000)
		if imageCount += len(images.New); imageCount%100_000 < len(images.New) {
			require.Less(t, readHeapSize()-initialSize, int64(4<<20))
		}
		return nil
	})
	require.EqualValues(t, []int64{1_000_000, 1_000_000}, []int64{rowCount, int64(imageCount)})
}
