package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

const rowsTopic = "outbox.event.freshet_rows"

// filterCapturedRows simulates loss: rows of freshet.captured_rows that do not satisfy condition are not published to Kafka.
// Debezium's transaction markers do not count them.
func (p *pipeline) filterCapturedRows(t *testing.T, condition string) (undo func()) {
	t.Helper()
	return p.filterPublishedTable(t, "freshet.captured_rows", "(route, payload)", condition)
}

// commitWithLostRecord commits statements, and delivers the transaction as if Kafka had lost its second record: with markers that
// count all records. No resend of the transaction reaches Kafka until allowResend is called or the test ends.
func (s sqlFixture) commitWithLostRecord(statements string) (token string, allowResend func()) {
	t, conn := s.t, connectSession(s.t, s.WriteDB)
	var transactionID uint64
	execInSession(t, conn, "set search_path = "+s.getSourceSchema()+"; begin")
	require.NoError(t, conn.QueryRow(t.Context(), `select pg_current_xact_id()::text::bigint, freshet.get_token()`).Scan(&transactionID, &token))
	allowResend = s.filterCapturedRows(t, fmt.Sprintf("not starts_with(payload, '%d ')", transactionID))
	execInSession(t, conn, statements)
	rows, _ := conn.Query(t.Context(), `select 'freshet_rows', route, payload from freshet.captured_rows where transaction_id = pg_current_xact_id()`)
	records, err := pgx.CollectRows(rows, pgx.RowToStructByPos[outboxRow])
	require.NoError(t, err)
	require.Greater(t, len(records), 2)
	execInSession(t, conn, "commit")

	id, now := uint32(transactionID), time.Now().UnixMilli()
	begin := outboxRow{Value: fmt.Appendf(nil, "Struct{status=BEGIN,id=%d:1,ts_ms=%d}", id, now)}
	end := outboxRow{Value: fmt.Appendf(nil,
		"Struct{status=END,id=%d:2,event_count=%d,data_collections=[Struct{data_collection=freshet.captured_rows,event_count=%[2]d}],ts_ms=%d}", id, len(records), now)}
	s.produceToTopic(t, rowsTopic, slices.Concat([]outboxRow{begin, records[0]}, records[2:], []outboxRow{end})...)
	return token, allowResend
}
