package writedb_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/test/testdb"
)

func TestDropConnectorSlotDropsNoOtherSlot(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t)
	for name, expectsDrop := range map[string]bool{"shop_freshet_outbox": true, "analytics": false} {
		if _, err := db.Exec(ctx, `select pg_create_logical_replication_slot($1, 'pgoutput')`, name); err != nil {
			t.Fatal(err)
		}
		require.NoError(t, writedb.DropConnectorSlot(ctx, db, name))
		if slot, err := writedb.DescribeSlot(ctx, db, name); err != nil || (slot == nil) != expectsDrop {
			t.Errorf("%s: got %+v (error: %v)", name, slot, err)
		}
	}
}
