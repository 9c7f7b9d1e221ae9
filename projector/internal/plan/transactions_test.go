package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/projector/internal/model"
)

// ordersProjection reads only the table orders.
type ordersProjection struct{ model.RowProjection }

func (ordersProjection) FindSource(header *capture.Header) int {
	return map[string]int{"orders": 1}[header.Table] - 1
}

// decodeStream decodes one record for each word: B is a BEGIN marker, E7/2 the END marker of transaction 7 with 2 records, 7.1 its
// record 1, and H a heartbeat record. 7!1 truncates orders, and 7?1 another table. Any other word is a record's value.
func decodeStream(stream string) (deliveries []*Delivery) {
	for offset, word := range strings.Fields(stream) {
		value := word
		var number, n int
		var kind rune
		if _, err := fmt.Sscanf(word, "E%d/%d", &number, &n); err == nil {
			value = fmt.Sprintf("Struct{status=END,id=%d:26861616,event_count=%d,data_collections=[Struct{data_collection=public.outbox,event_count=1}, "+
				"Struct{data_collection=freshet.captured_rows,event_count=%d}],ts_ms=1}", number, n+1, n)
		} else if _, err := fmt.Sscanf(word, "%d%c%d", &number, &kind, &n); err == nil {
			table, body := map[bool]string{true: "other", false: "orders"}[kind == '?'], map[bool]string{true: "+(1)", false: "!"}[kind == '.']
			value = fmt.Sprintf("%d 0003000000000000 %d {\"table\":%q}\n%s", number, n, table, body)
		} else if word == "B" {
			value = "Struct{status=BEGIN,id=7:26861104,ts_ms=1}"
		} else if word == "H" {
			value = `{"type":"freshet.Mark","occurredAt":"2030-01-01T00:00:00Z"}`
		}
		record := Record{Offset: int64(offset), Value: []byte(value)}
		deliveries = append(deliveries, DecodeRowRecord(record, FromKafka, &readdb.Generation{}, ordersProjection{}))
	}
	return deliveries
}

func TestGroupTransactions(t *testing.T) {
	for _, test := range []struct {
		name, stream string
		// expected has NUMBER:RECORDS/EXPECTED for each transaction.
		expected                   string
		applicableCount, heldCount int
	}{
		{"whole transactions", "B 7.1 7.2 E7/2 B H E8/0 B 9.5 E9/1", "7:2/2 9:1/1", 2, 0},
		{"a transaction that has not ended", "B 7.1 E7/1 B 8.1 8.2", "7:1/1", 1, 3},
		{"a heartbeat record before its END marker", "B H", "", 0, 2},
		{"a heartbeat record without markers", "H", "", 0, 0},
		{"records repeated after a restart", "B 7.1 7.2 7.1 7.2 7.3 E7/3", "7:3/3", 1, 0},
		{"a transaction repeated after a restart", "B 7.1 B 6.1 E6/1 B 7.1 7.2 E7/2", "7:2/2 6:1/1", 2, 0},
		{"a lost record", "B 6.1 E6/1 B 7.1 E7/2 B 8.1 E8/1", "6:1/1 7:1/2 8:1/1", 1, 0},
		{"a lost END marker", "B 7.1 B 8.1 E8/1", "7:1/0 8:1/1", 0, 0},
		{"a lost BEGIN marker", "7.1 E7/1", "7:1/1", 1, 0},
		{"a snapshot", "8.1 7.2 8.2 7.1 9.1 9.2", "8:2/0 7:2/0", 0, 2},
		{"a resend", "B 7.1 7.2 E12/2", "7:2/0", 0, 0},
		{"an id past 32 bits", "B 4294967303.1 E7/1", "4294967303:1/1", 1, 0},
		{"a truncated source", "B 7!1 7.2 E7/2", "7:2/2", 0, 0},
		{"another truncated table", "B 7?1 E7/1", "7:1/1", 1, 0},
		{"an unreadable record", "B 7.1 garbage 7.2 E7/2", "7:2/2", 1, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			deliveries := decodeStream(test.stream)
			b := GroupTransactions(deliveries)
			var actual []string
			for _, transaction := range b.Transactions {
				actual = append(actual, fmt.Sprintf("%d:%d/%d", transaction.ID.Number, len(transaction.Records), transaction.ExpectedCount))
			}
			require.Equal(t, test.expected, strings.Join(actual, " "))
			require.Equal(t, test.applicableCount, b.CountApplicable())
			require.Len(t, b.Held, test.heldCount)
			if consumedCount := len(deliveries) - test.heldCount; consumedCount > 0 {
				require.EqualValues(t, consumedCount, b.Checkpoints[0].NextOffset)
			} else {
				require.Empty(t, b.Checkpoints)
			}
		})
	}
}

func TestGroupTransactionsHoldsOnlyTheLastRecordOfALargeTransaction(t *testing.T) {
	var stream strings.Builder
	for id := range maxHeldRecords + 1 {
		fmt.Fprintf(&stream, "7.%d ", id)
	}
	first := GroupTransactions(decodeStream("B " + stream.String()))
	require.Len(t, first.Held, 1)
	require.Len(t, first.Transactions[0].Records, maxHeldRecords)

	last := GroupTransactions(append(first.Held, decodeStream(fmt.Sprint("E7/", maxHeldRecords+1))...))
	require.EqualValues(t, maxHeldRecords+1, last.Transactions[0].ExpectedCount)
	require.Zero(t, last.CountApplicable())
}

func TestSelectPending(t *testing.T) {
	complete := readdb.PendingTransaction{ID: txid.ID{Number: 1}, RecordCount: 2, ExpectedCount: 2}
	incomplete := readdb.PendingTransaction{ID: txid.ID{Number: 2}, RecordCount: 1, ExpectedCount: 4}
	uncounted := readdb.PendingTransaction{ID: txid.ID{Number: 3}, RecordCount: 1}
	truncating := readdb.PendingTransaction{ID: txid.ID{Number: 4}, RecordCount: 1, ExpectedCount: 1, NeedsManifest: true}
	type list = []readdb.PendingTransaction
	for _, test := range []struct {
		name              string
		pending, selected list
		cut               map[txid.ID]bool
		missingCount      int64
		needsManifest     bool
	}{
		{name: "all complete", pending: list{complete}, selected: list{complete}},
		{name: "incomplete", pending: list{complete, incomplete}, needsManifest: true},
		{name: "no END marker", pending: list{uncounted}, needsManifest: true},
		{name: "truncation", pending: list{truncating}, needsManifest: true},
		{name: "the cut lacks records", pending: list{complete, incomplete}, selected: list{incomplete}, cut: map[txid.ID]bool{incomplete.ID: true}, missingCount: 3},
		{name: "a later one is incomplete", pending: list{truncating, incomplete}, selected: list{truncating}, cut: map[txid.ID]bool{truncating.ID: true}},
	} {
		t.Run(test.name, func(t *testing.T) {
			selected, missingCount, needsManifest := SelectPending(test.pending, test.cut)
			require.Equal(t, []any{test.selected, test.missingCount, test.needsManifest}, []any{selected, missingCount, needsManifest})
		})
	}
}
