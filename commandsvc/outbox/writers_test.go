package outbox_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"uuid"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/test/testdb"
)

// The id has every character that is special in an array's text.
const specialID = `NULL, {"é\} ` + "\n"

func TestAllWritersShareOneHistory(t *testing.T) {
	db := testdb.New(t, "ticket")
	tokens, err := commitEvents(t, db, newEvent("ticket", specialID))
	require.NoError(t, err)
	config := db.Config().ConnConfig
	url := fmt.Sprintf("host=%s port=%d dbname=%s user=%s password='%s' sslmode=disable", config.Host, config.Port, config.Database, config.User, config.Password)
	for _, driver := range []string{"pgx", "postgres"} {
		sqlDB, err := sql.Open(driver, url)
		require.NoError(t, err)
		defer sqlDB.Close()
		tx, err := sqlDB.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		appended, err := outbox.AppendSQL(t.Context(), tx, newEvent("ticket", specialID), newEvent("ticket", "NULL"))
		require.NoError(t, err, driver)
		require.NoError(t, tx.Commit())
		tokens = append(tokens, appended...)

		tx, err = sqlDB.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = outbox.AppendSQL(t.Context(), tx, newEvent("invoice", "1"))
		require.ErrorIs(t, err, outbox.ErrUnregistered, driver)
		require.NoError(t, tx.Rollback())
	}
	var text string
	require.NoError(t, db.QueryRow(t.Context(), `select freshet.append_event('ticket', $1, 'Changed', jsonb_build_object('id', $1::text))`, specialID).Scan(&text))
	token, err := event.ParseToken(text)
	require.NoError(t, err)
	tokens = append(tokens, token)

	stored := readEnvelopes(t, db)
	for i, version := range []int64{1, 2, 1, 3, 2, 4} {
		require.NoError(t, stored[i].Validate())
		require.Equal(t, version, stored[i].Version)
		require.Equal(t, event.Token{Type: "ticket", ID: stored[i].AggregateID, Stamp: stored[i].Stamp()}, tokens[i])
		require.JSONEq(t, string(stored[map[bool]int{true: 2}[tokens[i].ID == "NULL"]].Data), string(stored[i].Data))
	}
	id := uuid.UUID(stored[5].EventID)
	require.EqualValues(t, 7, id[6]>>4, "the UUID's version")
	require.GreaterOrEqual(t, id.String()[:11], stored[4].EventID.String()[:11], "the UUID's time")
}

func TestAppendEventNamesInvalidArguments(t *testing.T) {
	db := testdb.New(t, "ticket", event.RowsType)
	for arguments, expected := range map[string]string{
		`'invoice', '1', 'Changed', '{}'`:                         "aggregate_type 'invoice' is not registered",
		`'freshet_rows', '1', 'Changed', '{}'`:                    "is not registered",
		`null, '1', 'Changed', '{}'`:                              "aggregate_type NULL",
		`'ticket', '', 'Changed', '{}'`:                           "aggregate_id",
		`'ticket', null, 'Changed', '{}'`:                         "aggregate_id",
		`'ticket', repeat('é', 257), 'Changed', '{}'`:             "aggregate_id",
		`'ticket', '1', null, '{}'`:                               "event_type",
		`'ticket', '1', 'freshet.Mark', '{}'`:                     "reserved",
		`'ticket', '1', 'Changed', '{}', 0`:                       "schema_version",
		`'ticket', '1', 'Changed', '{}', traceparent => 'x'`:      "traceparent",
		`'ticket', '1', 'Changed', to_jsonb(repeat('x', 995000))`: "data must have at most 995000 bytes",
	} {
		_, err := db.Exec(t.Context(), `select freshet.append_event(`+arguments+`)`)
		require.ErrorContains(t, err, expected)
	}
	require.Empty(t, readEnvelopes(t, db))

	// The largest event has the longest id and type, in text that grows when it is escaped.
	_, err := db.Exec(t.Context(), `select freshet.append_event('ticket', repeat(chr(1), 512), repeat(chr(1), 128), to_jsonb($1::text))`,
		strings.Repeat("x", outbox.MaxDataBytes-2))
	require.NoError(t, err)
}
