package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

func checkTokensOfBothKinds(s sqlFixture) {
	getReadOnlyToken := func() (token string) {
		require.NoError(s.t, pgx.BeginTxFunc(s.t.Context(), s.writeDB, pgx.TxOptions{AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
			return tx.QueryRow(s.t.Context(), `select freshet.get_token()`).Scan(&token)
		}))
		return token
	}
	// Each token is taken after both the placement and the transfer.
	resume := s.pauseConnector(s.t)
	placed := s.placeOrder("a")
	transferToken := s.commitChange(oneTransferSQL)
	tokens := map[string]string{"transfer": transferToken, "order": s.changeStatus(placed.OrderID, "paid").Token, "no row change": s.commitChange(""), "read-only": getReadOnlyToken()}
	readOrder := func(token, wait string) response {
		return s.sendQuery(formatOrderPath(placed.OrderID), tokenHeader, token, "Prefer", wait)
	}
	kinds := slices.Collect(maps.Keys(tokens))
	runConcurrently(s.t, len(kinds), func(i int) error {
		if err := s.waitForToken(tokens[kinds[i]], 1500*time.Millisecond); err == nil {
			s.t.Errorf("the %s token passed on the SQL projection while the connector was paused", kinds[i])
		}
		if resp := readOrder(tokens[kinds[i]], "wait=1"); resp.status != http.StatusServiceUnavailable {
			s.t.Errorf("the %s token on orders while the connector was paused: got %v", kinds[i], resp)
		}
		return nil
	})
	resume()
	runConcurrently(s.t, len(kinds), func(i int) error {
		token := tokens[kinds[i]]
		if err := cmp.Or(s.waitForToken(token, testutil.Timeout), s.compareViews()); err != nil {
			return fmt.Errorf("the %s token on the SQL projection: %w", kinds[i], err)
		}
		if resp := readOrder(token, longWait); resp.status != http.StatusOK {
			return fmt.Errorf("the %s token on orders: got %v", kinds[i], resp)
		}
		_, err := s.readDB.Exec(s.t.Context(), waitForTokenSQL, "orders", token, testutil.Timeout)
		return err
	})
}

// requireDenied checks that each of statements fails for lack of a privilege.
func (s sqlFixture) requireDenied(conn *pgx.Conn, statements ...string) {
	s.t.Helper()
	require.NotEmpty(s.t, statements)
	for _, statement := range statements {
		_, err := conn.Exec(s.t.Context(), statement)
		require.ErrorContains(s.t, err, "permission denied", statement)
	}
}

func checkWriterPrivileges(s sqlFixture) {
	execWithUndo(s.t, s.writeDB, `create role tagger; grant usage on schema catalog_source to tagger; grant insert on catalog_source.tags to tagger`,
		`drop owned by tagger; drop role tagger`)
	conn := connectSession(s.t, s.WriteDB)
	execInSession(s.t, conn, `set role tagger; insert into catalog_source.tags values ('by tagger')`)
	var token string
	require.NoError(s.t, conn.QueryRow(s.t.Context(), `select freshet.get_token()`).Scan(&token))
	require.NoError(s.t, s.waitForToken(token, testutil.Timeout))
	require.NoError(s.t, s.compareViews())
	s.requireDenied(conn, `table freshet.captured_rows`, `insert into freshet.captured_rows (payload) values ('')`, `delete from freshet.captured_rows`,
		`table freshet.catalog_v1_source_0`, `table freshet.sql_projections`, `select freshet.write_body('{}', '+(1)', null, null)`)

	// Without a policy, row-level security hides every row from the projector's role.
	s.checkDDL(`alter table tags enable row level security; insert into tags values ('hidden')`)
	s.mustRunCLI(s.t, "verify", s.name)
}

func checkReaderPrivileges(s sqlFixture) {
	token, conn := s.commitChange(`insert into tags values ('freshet_query'), ('another reader')`), connectSession(s.t, s.ReadDB)
	execInSession(s.t, conn, `set role freshet_query`)
	_, err := conn.Exec(s.t.Context(), waitForTokenSQL, s.name, token, testutil.Timeout)
	require.NoError(s.t, err)
	var names []string
	var familyCount int
	require.NoError(s.t, conn.QueryRow(s.t.Context(),
		`select array(table catalog.tags) || array(table catalog.tag_names), count(*) from catalog.families`).Scan(&names, &familyCount))
	require.Equal(s.t, []string{"freshet_query", "freshet_query"}, names)
	require.Equal(s.t, queryScalar[int](s.t, s.writeDB, `select count(*) from catalog_source.parents`), familyCount)

	// These are the mirrors, the stages and the engine's tables of pending records.
	s.requireDenied(conn, queryScalar[[]string](s.t, s.readDB, `
		select array_agg('table ' || oid::regclass) from pg_class c
		where relnamespace = $1::text::regnamespace and relkind in ('r', 'v') and (relname like '%catalog_source.%' or relname like '$engine_pending%')`,
		s.getGenerationSchema())...)
	s.requireDenied(conn, `delete from catalog.ranks`)
}
