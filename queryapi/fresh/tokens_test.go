package fresh_test

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/queryapi/fresh"
)

// tokenFixture has the Go projection tickets and the SQL projection shop. The tests run the guard and freshet.wait_for_token on
// the same cases.
type tokenFixture struct {
	*fixture
	t      *testing.T
	shop   readdb.Generation
	guards map[string]*fresh.Guard
}

func newTokenFixture(t *testing.T) *tokenFixture {
	f := &tokenFixture{fixture: newFixture(t), t: t}
	require.NoError(t, f.publishShop())
	f.guards = map[string]*fresh.Guard{"tickets": f.Guard, "shop": startGuard(t, fresh.New(f.db, "shop"))}
	require.NoError(t, f.applyTokens(t.Context(), newTicketToken(1, 3)))
	return f
}

// publishShop makes a new generation serve, whose backfill has the transactions below 100.
func (f *tokenFixture) publishShop() error {
	ctx := f.t.Context()
	return pgx.BeginFunc(ctx, f.db, func(tx pgx.Tx) error {
		g, err := readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "shop", AggregateTypes: []string{event.RowsType}}, "")
		if err = errors.Join(err, readdb.SaveBackfillSnapshot(ctx, tx, g, txid.Snapshot{Text: "100:100:", TakenAt: newRowsToken("1").OccurredAt}, []string{}),
			readdb.RetireGeneration(ctx, tx, f.shop), readdb.PublishGeneration(ctx, tx, g)); err == nil {
			f.shop = g
		}
		return err
	})
}

func newRowsToken(id string) event.Token {
	return event.Token{Type: event.RowsType, ID: id, Version: 1, OccurredAt: time.UnixMicro(1_800_000_000_000_001)}
}

func (f *tokenFixture) applyTransaction(number uint64) {
	require.NoError(f.t, postgres.RunBatch(f.t.Context(), f.db, func(batch *pgx.Batch) {
		id := txid.ID{Number: number, StartMicros: newRowsToken("1").OccurredAt.UnixMicro()}
		readdb.QueueClaimTransactions(batch, f.shop, []readdb.PendingTransaction{{ID: id, RecordCount: 1}}, func(txid.ID) {})
	}))
}

func (f *tokenFixture) executeSQL(statement string) {
	_, err := f.db.Exec(f.t.Context(), statement)
	require.NoError(f.t, err)
}

// startAudits keeps setting both projections' fresh_as_of to the SQL expression asOf, until stop is called.
func (f *tokenFixture) startAudits(asOf string) (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var audits sync.WaitGroup
	audits.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, _ = f.db.Exec(context.WithoutCancel(ctx), `update tickets.freshness set fresh_as_of = `+asOf+`; update `+f.shop.QuoteTable("freshness")+` set fresh_as_of = `+asOf)
		}
	})
	return func() { cancel(); audits.Wait() }
}

type tokenCase struct {
	projection string
	token      event.Token
}

// requireOutcome checks that each case passes, or times out, both in the guard and in SQL.
func (f *tokenFixture) requireOutcome(passes bool, timeout time.Duration, cases ...tokenCase) {
	f.t.Helper()
	for _, c := range cases {
		guardErr := f.guards[c.projection].Await(f.t.Context(), timeout, c.token)
		_, sqlErr := f.db.Exec(f.t.Context(), `select freshet.wait_for_token($1, $2, $3)`, c.projection, c.token.String(), timeout)
		if passes {
			require.NoError(f.t, errors.Join(guardErr, sqlErr), "%+v", c)
		} else {
			require.ErrorIs(f.t, guardErr, fresh.ErrTimeout, "%+v", c)
			require.ErrorContains(f.t, sqlErr, "did not include the token within the timeout", "%+v", c)
		}
	}
}

func TestTokenOfSameKindPassesByStamp(t *testing.T) {
	t.Parallel()
	f := newTokenFixture(t)
	unrelated, reusedVersion, reusedID := newTicketToken(7, 1), newTicketToken(1, 3), newRowsToken("200")
	unrelated.Type = "invoice"
	reusedVersion.OccurredAt, reusedID.OccurredAt = reusedVersion.OccurredAt.Add(time.Microsecond), reusedID.OccurredAt.Add(time.Microsecond)
	f.applyTransaction(200)
	applied := []tokenCase{{"tickets", newTicketToken(1, 3)}, {"tickets", newTicketToken(1, 1)}, {"tickets", unrelated}, {"shop", newRowsToken("99")}, {"shop", newRowsToken("200")}}
	f.requireOutcome(true, 0, applied...)

	stopAudits := f.startAudits("now()")
	f.requireOutcome(false, 150*time.Millisecond, []tokenCase{
		{"tickets", newTicketToken(1, 4)}, {"tickets", newTicketToken(2, 1)}, {"tickets", reusedVersion}, {"shop", newRowsToken("100")}, {"shop", reusedID},
	}...)
	stopAudits()

	f.executeSQL(`truncate ` + f.generation.QuoteTable("aggregate_states") + `, ` + f.shop.QuoteTable("aggregate_states"))
	f.requireOutcome(false, 0, applied...)
}

func TestReadOnlyTokenAndTokenOfOtherKindWaitForAudit(t *testing.T) {
	t.Parallel()
	f := newTokenFixture(t)
	ticket := newTicketToken(1, 1)
	ticket.ID, ticket.OccurredAt = "99", time.Unix(1, 0) // as a transaction id, it is in the horizon
	cases := []tokenCase{{"tickets", newRowsToken("99")}, {"tickets", newRowsToken("0")}, {"shop", newRowsToken("0")}, {"shop", ticket}}
	for _, asOf := range []string{
		"now() - interval '1 min'", // a backlog, or a restored read database
		"now() + interval '1 min'", // from before the clock stepped back
	} {
		stopAudits := f.startAudits(asOf)
		f.requireOutcome(false, 200*time.Millisecond, cases...)
		stopAudits()
	}
	for _, c := range cases { // the clock passes a time that was stored before it stepped back
		f.executeSQL(`update tickets.freshness set fresh_as_of = now() + '100 ms'; update ` + f.shop.QuoteTable("freshness") + ` set fresh_as_of = now() + '400 ms'`)
		f.requireOutcome(false, 300*time.Millisecond, c)
	}
	defer f.startAudits("now()")()
	f.requireOutcome(true, testTimeout, cases...)
}

func TestSQLAcceptsExactlyTheTokensThatGoAccepts(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	formatFirstFormat := func(token event.Token) string {
		raw := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{1}, uint64(token.Version)), uint64(token.OccurredAt.UnixMicro()))
		return base64.RawURLEncoding.EncodeToString(append(raw, token.Type+"\x00"+token.ID...))
	}
	texts := []string{"", "2.", "A", "AQ", "é", " ", "2.====", strings.Repeat("A", 801)}
	for _, modify := range []func(*event.Token){
		func(*event.Token) {},
		func(t *event.Token) { t.Version = 0 },
		func(t *event.Token) { t.Version = -1 },
		func(t *event.Token) { t.Version = 1<<63 - 1 },
		func(t *event.Token) { t.OccurredAt = time.UnixMicro(0) },
		func(t *event.Token) { t.OccurredAt = time.UnixMicro(-1) },
		func(t *event.Token) { t.OccurredAt = time.Date(9999, 12, 31, 23, 59, 59, 999_999_000, time.UTC) },
		func(t *event.Token) { t.OccurredAt = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC) },
	} {
		token := newTicketToken("ü?>~~~", 1)
		modify(&token)
		texts = append(texts, token.String(), formatFirstFormat(token))
	}
	for _, aggregateType := range []string{"", "a", "A", "1a", "a\n", "é", strings.Repeat("a", 40), strings.Repeat("a", 41)} {
		for _, id := range []string{"", "1", "12", "123", "a\x00", "\xff", `'\`, strings.Repeat("é", 256), strings.Repeat("é", 256) + "a"} {
			token := newTicketToken(1, 1)
			token.Type, token.ID = aggregateType, id
			texts = append(texts, token.String(), formatFirstFormat(token))
		}
	}
	for _, text := range texts[8:10] {
		for i := range len(text) + 1 {
			for _, inserted := range []string{"", "B", "\n", "=", "+", " "} {
				texts = append(texts, text[:i]+inserted, text[:i]+inserted+text[i:], text[:i]+inserted+text[min(i+1, len(text)):])
			}
		}
	}
	for _, text := range texts {
		var actual event.Token
		var micros int64
		err := f.db.QueryRow(t.Context(), `select * from freshet.parse_token($1)`, text).Scan(&actual.Type, &actual.ID, &actual.Version, &micros)
		if expected, parseErr := event.ParseToken(text); parseErr != nil {
			require.ErrorContains(t, err, "is not a consistency token", "%q", text)
		} else {
			require.NoError(t, err, "%q", text)
			actual.OccurredAt = time.UnixMicro(micros).UTC()
			require.Equal(t, expected, actual)
		}
	}
}

func TestWaitForTokenRejectsInvalidCalls(t *testing.T) {
	t.Parallel()
	f := newTokenFixture(t)
	f.executeSQL(`create role token_reader; create role token_stranger; grant usage on schema shop to token_reader;
		grant select on all tables in schema shop to token_reader`)
	const validCall = `select freshet.wait_for_token('shop', TOKEN)`
	for statement, expected := range map[string]string{
		`set local role token_reader; ` + validCall:                              "",
		`set transaction read only; ` + validCall:                                "",
		`set local role token_stranger; ` + validCall:                            "role token_stranger may not wait for projection 'shop'",
		`set local role token_reader; table freshet.generations`:                 "permission denied",
		`set transaction isolation level repeatable read; ` + validCall:          "needs isolation level READ COMMITTED, not REPEATABLE READ",
		`set transaction isolation level serializable; ` + validCall:             "not SERIALIZABLE",
		`select freshet.wait_for_token('shop', 'x' || TOKEN)`:                    "is not a consistency token",
		`select freshet.wait_for_token('shops', TOKEN)`:                          "projection 'shops' does not exist",
		`select freshet.wait_for_token('public', TOKEN)`:                         "projection 'public' does not exist",
		`select freshet.wait_for_token('', TOKEN)`:                               "projection '' does not exist",
		`select freshet.wait_for_token(null, TOKEN)`:                             "projection must not be null",
		`select freshet.wait_for_token('shop', null)`:                            "token must not be null",
		`select freshet.wait_for_token('shop', TOKEN, null)`:                     "timeout must not be null",
		`select freshet.wait_for_token('shop', token => TOKEN, timeout => '-1')`: "timeout must not be negative",
	} {
		_, err := f.db.Exec(t.Context(), strings.ReplaceAll(statement, "TOKEN", "'"+newRowsToken("99").String()+"'"))
		if expected == "" {
			require.NoError(t, err, statement)
		} else {
			require.ErrorContains(t, err, expected, statement)
		}
	}
}

func TestWaitForTokenBlocksNoCutover(t *testing.T) {
	t.Parallel()
	f := newTokenFixture(t)
	tx, err := f.db.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(context.Background()) }()
	var waiter errgroup.Group
	waiter.Go(func() error {
		_, err := tx.Exec(t.Context(), `select freshet.wait_for_token('shop', $1, '1 min')`, newRowsToken("200").String())
		return err
	})
	waitUntil(t, "the function sleeps", func() (isSleeping bool) {
		require.NoError(t, f.db.QueryRow(t.Context(), `select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep')`).Scan(&isSleeping))
		return isSleeping
	})
	f.executeSQL(`begin; set local lock_timeout = '30 s'; lock shop.freshness, ` + f.shop.QuoteTable("$engine_inbox") + `; commit`)
	waitUntil(t, "a cutover succeeds", func() bool { return !postgres.IsLockTimeout(f.publishShop()) })
	f.applyTransaction(200)
	require.NoError(t, waiter.Wait())
	var lockCount int
	require.NoError(t, f.db.QueryRow(t.Context(), `select count(*) from pg_locks where pid = $1 and relation is not null`, tx.Conn().PgConn().PID()).Scan(&lockCount))
	require.Zero(t, lockCount)
}

func TestReinstallTablesInstallsWaitForToken(t *testing.T) {
	t.Parallel()
	f := newTokenFixture(t)
	f.executeSQL(`drop schema freshet cascade`)
	require.NoError(t, readdb.ReinstallTables(t.Context(), f.db, ""))
	f.requireOutcome(true, 0, tokenCase{"shop", newRowsToken("99")})
}
