package upgrade

import (
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// checkSQLProjection applies the first SQL projection to the upgraded deployment, and reads it with the token of a command.
func (f *fixture) checkSQLProjection() {
	const query = `select concat_ws(' ', status, count(*)) as line from orders group by status`
	require.NoError(f.t, os.WriteFile(filepath.Join(f.homeDir, "report.sql"), []byte("create materialized view statuses as "+query), 0o600))
	f.runCommand(f.checkout, "freshet projection apply report.sql")
	r := f.placeOrder("captured")
	f.runSQL(f.ReadDB, `select freshet.wait_for_token('report', $1, '90 s')::text`, r.Token)
	require.ElementsMatch(f.t, f.runSQL(f.WriteDB, query), f.runSQL(f.ReadDB, `table report.statuses`))
	f.checkHealthy()
}
