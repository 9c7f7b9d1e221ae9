package e2e

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
)

// A payload starts with its transaction id.
const everyFifthTransactionLost = `payload !~ '^\d*[05] '`

func loseOneRecord(s sqlFixture, _ *transferChecker) {
	token, allowResend := s.commitWithLostRecord(oneTransferSQL)
	s.requireNotCovered(token, time.Now())
	allowResend()
}

func loseTransactionBeforeDependents(s sqlFixture) {
	const readVersion = `select version from bank.progress where writer = 0`
	s.waitUntilViewsFresh()
	initialVersion, resumeAudit := queryScalar[int64](s.t, s.readDB, readVersion), s.suspendAudit(s.t)
	stopLoss := s.filterCapturedRows(s.t, "false")
	s.commitChange(oneTransferSQL)
	committedAt := time.Now()
	stopLoss()
	s.commitChange(oneTransferSQL)
	token := s.commitChange(oneTransferSQL)
	s.requireNotCovered(token, committedAt)
	require.Equal(s.t, initialVersion, queryScalar[int64](s.t, s.readDB, readVersion))

	generation := s.getGenerationSchema()
	resumeAudit()
	require.NoError(s.t, s.waitForToken(token, time.Minute))
	require.NoError(s.t, s.compareViews())
	require.Equal(s.t, generation, s.getGenerationSchema(), "a resend must suffice")
}

func loseManyTransactions(s sqlFixture, checker *transferChecker) {
	stopLoss := s.filterCapturedRows(s.t, everyFifthTransactionLost)
	checker.waitForTransfers()
	s.waitForCondition("stale transactions", func(status statusSummary) bool { return status.StaleObjects > 0 && status.State != "ok" })
	stopLoss()
}

// Debezium's count omits the filtered record, so only the audit can tell that the transaction is incomplete.
func splitTransactionWithRowFilter(s sqlFixture) {
	stopLoss := s.filterCapturedRows(s.t, `payload not like '%"table":"savings"%'`)
	s.commitChange(oneTransferSQL)
	stopLoss()
}

func produceInvalidRowRecords(s sqlFixture, _ *transferChecker) {
	s.discardDeadLettersOnCleanup()
	records := []outboxRow{{Key: "null"}, {Key: "\xff\x00", Value: []byte("\x00\xff\xfe")}, {Value: []byte("12 3 {")}, {Value: []byte("Struct{status=END,id=")}}
	s.produceToTopic(s.t, rowsTopic, records...)
	var expected, actual []string
	for i, listed := range s.waitForDeadLetters(len(records)) {
		details := runJSONCommand[deadLetter](s.t, s.pipeline, 0, "dlq", "show", fmt.Sprint(listed.ID))
		expected, actual = append(expected, string(records[i].Value)), append(actual, string(details.Value))
	}
	require.ElementsMatch(s.t, expected, actual)
	s.mustRunCLI(s.t, "dlq", "discard", "--all")
}

func redeliverRowsTopic(s sqlFixture, _ *transferChecker) {
	generation := s.getGenerationSchema()
	start := s.stopComponents(s.t, s.KillComponent, bothProjectors...)
	execSQL(s.t, s.readDB, `update freshet.checkpoints set next_offset = 0 where aggregate_type = 'freshet_rows'`)
	start()
	s.waitUntilViewsFresh()
	s.mustRunCLI(s.t, "dlq", "discard", "--all") // invalid records are redelivered too
	require.Equal(s.t, generation, s.getGenerationSchema(), "duplicates must cause no rebuild")
}

func dropSlotWithBacklog(s sqlFixture, checker *transferChecker) {
	start := s.stopComponents(s.t, s.StopComponent, stack.Connect)
	checker.waitForTransfers()
	s.dropSlot(s.t)
	checker.waitForTransfers()
	start()
}

func deleteUnreadRowRecords(s sqlFixture, checker *transferChecker) {
	start := s.stopComponents(s.t, s.StopComponent, bothProjectors...)
	checker.waitForTransfers()
	s.waitForConnectorFlush()
	s.deleteAllRecords(s.t, rowsTopic)
	start()
}

func recreateRowsTopic(s sqlFixture, _ *transferChecker) {
	for _, partitionCount := range []int{1, 3} {
		s.recreateTopic(s.t, rowsTopic, partitionCount)
		s.waitUntilViewsFresh()
	}
}

// The transfer reaches neither Kafka nor a resend, and no later transaction reveals that.
func deleteCapturedRows(s sqlFixture) {
	for _, statement := range []string{"delete from freshet.captured_rows", "truncate freshet.captured_rows"} {
		stopLoss := s.filterCapturedRows(s.t, "false")
		token := s.commitChange(oneTransferSQL)
		execSQL(s.t, s.writeDB, statement)
		stopLoss()
		require.NoError(s.t, s.waitForToken(token, time.Minute))
		require.NoError(s.t, s.compareViews(), statement)
		s.requireEqualOnceFresh()
	}
}

// One of the two maintains the projection, so the other must take over.
func freezeEachProjector(s sqlFixture, _ *transferChecker) {
	for _, projector := range bothProjectors {
		resume := s.suspendComponent(s.t, projector)
		s.waitUntilViewsFresh()
		resume()
		s.waitForTwoConsumers()
	}
}

func killEachComponent(s sqlFixture, checker *transferChecker) {
	for _, component := range []stack.Component{stack.Projector, secondProjector, stack.Monitor, stack.Connect, stack.Kafka, stack.ReadDB, stack.WriteDB} {
		s.stopComponents(s.t, s.KillComponent, component)()
		s.writeDB.Reset()
		checker.waitForTransfers()
		s.waitUntilViewsFresh()
	}
}
