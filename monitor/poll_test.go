package monitor

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/test/testdb"
)

func TestStatusReportsSessionThatBlocksPoll(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t, "order")
	p := &Pipeline{}
	p.Write, p.Read = db, db
	tx, err := db.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(ctx) }()
	_, err = tx.Exec(ctx, `lock public.outbox`)
	require.NoError(t, err)
	o := observation{write: p.pollWriteDB(ctx), writeEvidence: p.collectEvidence(ctx, WriteDB), read: p.pollReadDB(ctx, 0)}
	reasons := o.buildStatus(DefaultStaleAfter).Reasons
	if reasons[0].Fix != fmt.Sprint("freshet terminate write-db ", tx.Conn().PgConn().PID()) || !strings.Contains(reasons[0].Message, "public.outbox") ||
		slices.ContainsFunc(reasons, func(r Reason) bool { return r.Code == writeDBDown.Code }) {
		t.Errorf("expected session-blocking instead of write-db-down, actual %+v", reasons)
	}
}

func TestInvalidAPIURLErrorNamesVariable(t *testing.T) {
	endpoints, err := parseAPIEndpoints(provision.Servers{CommandURL: "https://api.example/commands/", QueryURL: "api.example:8081"})
	if err == nil || !strings.Contains(err.Error(), "FRESHET_QUERY_URL") || len(endpoints) != 1 || endpoints[0].readyURL != "https://api.example/commands/readyz" {
		t.Errorf("expected one endpoint and an error for FRESHET_QUERY_URL, actual %+v (error: %v)", endpoints, err)
	}
}
