package e2e

import "testing"

func TestSQLProjectionSurvivesFaults(t *testing.T) {
	f := newFixture(t)
	f.applyBank().runSteps([]sqlStep{
		{"tokens of both kinds", checkTokensOfBothKinds},
		{"one record lost", wrapInTransfers(loseOneRecord)},
		{"transaction lost before dependent ones", loseTransactionBeforeDependents},
		{"invalid records", wrapInTransfers(produceInvalidRowRecords)},
		{"projectors killed and topic redelivered", wrapInTransfers(redeliverRowsTopic)},
		{"rebuild", wrapInTransfers(rebuildUnderReaders)},
		{"mirror and view edited", editMirrorAndView},
		{"new version under an open transaction", applyVersionUnderOpenTransaction},
	})
	f.applyCatalog().runSteps([]sqlStep{
		{"every kind of statement", runEveryStatementKind},
		{"partitions and truncation", changePartitionsAndTruncate},
		{"edge values", writeEdgeValues},
		{"large value", func(s sqlFixture) { writeLargeValue(s, 2<<20) }},
		{"large transactions", func(s sqlFixture) { writeLargeTransactions(s, 20_000) }},
		{"view fails", commitRowThatFailsView},
		{"privileges of writers", checkWriterPrivileges},
		{"privileges of readers", checkReaderPrivileges},
		{"serializable writers", runSerializableWriters},
	})
}

func TestSQLProjectionSurvivesTransportFaults(t *testing.T) {
	t.Parallel()
	startIsolatedPipeline(t).newFixture(t).applyBank().runSteps([]sqlStep{
		{"many transactions lost", wrapInTransfers(loseManyTransactions)},
		{"row filter splits a transaction", splitTransactionWithRowFilter},
		{"slot dropped with a backlog", wrapInTransfers(dropSlotWithBacklog)},
		{"unread records deleted", wrapInTransfers(deleteUnreadRowRecords)},
		{"topic recreated", wrapInTransfers(recreateRowsTopic)},
		{"captured rows deleted", deleteCapturedRows},
		{"each projector frozen", wrapInTransfers(freezeEachProjector)},
		{"each component killed", wrapInTransfers(killEachComponent)},
		{"apply killed and run concurrently", wrapInTransfers(killAndRepeatApply)},
	})
}

func TestSQLProjectionSurvivesDatabaseFaults(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	f.applyBank().runSteps([]sqlStep{
		{"read database restored", wrapInTransfers(restoreReadDatabase)},
		{"read tables truncated", wrapInTransfers(newReadDatabaseFault(formatTruncateSQL("^bank")))},
		{"all read tables truncated", wrapInTransfers(newReadDatabaseFault(formatTruncateSQL("^(bank|orders|freshet)")))},
		{"read schemas dropped", wrapInTransfers(newReadDatabaseFault(formatDropSchemasSQL("^bank")))},
		{"write database restored", restoreWriteDatabase},
		{"write database moved by pg_restore", moveWriteDatabase},
		{"prepared transaction", commitPreparedTransaction},
		{"read database with another collation", recreateReadDatabaseWithICU},
	})
}

func TestSQLProjectionSurvivesSchemaChanges(t *testing.T) {
	t.Parallel()
	startIsolatedPipeline(t).newFixture(t).applyCatalog().runSteps([]sqlStep{
		{"unused columns", alterUnusedColumns},
		{"used column dropped or retyped", checkUsedColumnIsProtected},
		{"used column renamed", renameUsedColumn},
		{"table renamed", renameSourceTable},
		{"trigger disabled", disableCaptureTriggers},
	})
}
