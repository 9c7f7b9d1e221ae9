package writedb_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/test/testdb"
)

func TestPublicationDefectsAreFoundAndRepaired(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t)
	const alter = "alter publication freshet_outbox "
	for _, c := range []struct{ change, expectedDescription string }{
		{"select", ""},
		{alter + "set (publish = 'insert, delete')", "publishes deletes"},
		{"drop publication freshet_outbox", "does not exist"},
		{alter + "drop table outbox", "does not include"},
		{alter + "set table outbox (id, payload)", "omits a column"},
		{alter + "set (publish = 'truncate')", "does not publish inserts"},
		{alter + "set table outbox where (type = 'Opened')", "row filter"},
		{"create publication other for table outbox (id, payload)", "other publishes deletes"},
		{alter + "set table outbox; " + alter + "set (publish = 'insert, delete')", ""},
		{"drop publication other; create publication other for table outbox where (type = 'Opened')", "other publishes deletes"},
		{"drop publication other; create publication other for table outbox where (id is not null)", ""},
		{"drop publication freshet_outbox; create publication freshet_outbox for all tables", ""},
	} {
		if _, err := db.Exec(ctx, c.change); err != nil {
			t.Fatalf("%s: %v", c.change, err)
		}
		defects, err := writedb.FindPublicationDefects(ctx, db)
		if err != nil || (len(defects) == 0) != (c.expectedDescription == "") || len(defects) > 0 && !strings.Contains(defects[0].Description, c.expectedDescription) {
			t.Fatalf("%s: expected %q, got %+v (error: %v)", c.change, c.expectedDescription, defects, err)
		}
		if _, err := db.Exec(ctx, `delete from outbox`); (err != nil) != (len(defects) > 0 && defects[0].RejectsDeletes) {
			t.Errorf("%s: got %+v, but the error of a delete is %v", c.change, defects, err)
		}
		if err = writedb.RepairPublication(ctx, db); err == nil && len(defects) > 0 && defects[0].IsForeign {
			_, err = db.Exec(ctx, defects[0].RepairSQL)
		}
		if remaining, findErr := writedb.FindPublicationDefects(ctx, db); err != nil || findErr != nil || len(remaining) > 0 {
			t.Fatalf("%s: after the repair, got %+v (errors: %v, %v)", c.change, remaining, err, findErr)
		}
	}
}

func TestPublicationDefectsOfCapturedRowsAreFoundAndRepaired(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t)
	const alter = "alter publication freshet_outbox "
	_, err := db.Exec(ctx, `create table items (id int);`+alter+`drop table freshet.captured_rows`)
	require.NoError(t, err)
	require.NoError(t, writedb.RepairPublication(ctx, db), "before any table is captured")
	conn, err := db.Acquire(ctx)
	require.NoError(t, err)
	defer conn.Release()
	program := &sqlprogram.Program{Sources: []sqlprogram.Source{{Schema: "public", Table: "items"}}}
	require.NoError(t, capture.Install(ctx, conn.Conn(), capture.Definition{Name: "shop", Version: 1, Program: program}, nil))

	for _, c := range []struct{ change, expectedDescription string }{
		{"select", ""},
		{alter + "set table outbox", "does not include freshet.captured_rows"},
		{alter + "set table outbox, freshet.captured_rows (payload)", "omits a column"},
		{alter + "set table outbox, freshet.captured_rows where (route = '')", "row filter"},
		{alter + "set table outbox, freshet.captured_rows; " + alter + "set (publish = 'insert, delete')", "every delete from freshet.captured_rows"},
		{"drop publication freshet_outbox", "does not exist"},
		{"create publication listed for table freshet.captured_rows", "listed publishes deletes"},
		{"create publication everything for all tables", "everything publishes deletes"},
	} {
		_, err := db.Exec(ctx, c.change)
		require.NoError(t, err)
		defects, err := writedb.FindPublicationDefects(ctx, db)
		require.NoError(t, err)
		if c.expectedDescription == "" {
			require.Empty(t, defects)
			continue
		}
		require.Len(t, defects, 1, c.change)
		require.Contains(t, defects[0].Description, c.expectedDescription)
		_, err = db.Exec(ctx, `delete from freshet.captured_rows`)
		require.Equal(t, defects[0].RejectsDeletes, err != nil, c.change)

		require.NoError(t, writedb.RepairPublication(ctx, db))
		if defects[0].IsForeign {
			_, err = db.Exec(ctx, defects[0].RepairSQL)
			require.NoError(t, err)
		}
		defects, err = writedb.FindPublicationDefects(ctx, db)
		require.NoError(t, err)
		require.Empty(t, defects, c.change)
		_, err = db.Exec(ctx, `delete from freshet.captured_rows`)
		require.NoError(t, err, c.change)
	}
}
