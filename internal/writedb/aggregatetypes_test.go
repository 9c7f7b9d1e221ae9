package writedb_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/test/testdb"
)

func TestRegisterTypeWaitsWithoutBlockingAppends(t *testing.T) {
	db := testdb.New(t, "old")
	longTransaction, err := db.Begin(t.Context())
	if err == nil {
		_, err = longTransaction.Exec(t.Context(), `select from outbox`)
	}
	require.NoError(t, err)
	registered := make(chan error, 1)
	go func() {
		registered <- writedb.RegisterType(t.Context(), db, writedb.AggregateType{Name: "new", Partitions: 1})
	}()
	time.Sleep(3 * time.Second) // longer than an attempt waits for the lock
	const insert = `insert into outbox (id, aggregatetype, aggregateid, type, payload) values (gen_random_uuid(), $1, 'a', 'T', '{}')`
	_, err = db.Exec(t.Context(), `set local lock_timeout = 1; `+strings.Replace(insert, "$1", "'old'", 1))
	require.NoError(t, errors.Join(err, writedb.RegisterType(t.Context(), db, writedb.AggregateType{Name: "old", Partitions: 2})))
	require.NoError(t, errors.Join(longTransaction.Rollback(t.Context()), <-registered))
	if _, err := db.Exec(t.Context(), insert, "new"); err != nil {
		t.Error(err)
	}
}
