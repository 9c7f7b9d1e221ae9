package httpapi

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/queries"
	"freshet.test/freshet/queryapi/internal/querytest"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service"
	"freshet.test/freshet/sql"
	"freshet.test/freshet/test/testdb"
	"freshet.test/freshet/test/testissuer"
)

func TestCustomerClaimRestrictsEveryRoute(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testdb.New(t)
	require.NoError(t, pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		generation, err := readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "orders", AggregateTypes: []string{"order"}}, sql.OrdersRead)
		require.NoError(t, err)
		return readdb.PublishGeneration(ctx, tx, generation)
	}))
	// applyVersion keeps only the orders whose customer matches the SQL condition.
	applyVersion := func(version int, condition string) {
		_, err := db.Exec(ctx, fmt.Sprintf(`
			set local search_path = orders_g1; delete from orders; delete from aggregate_states;
			insert into orders select id, %[1]d, 'placed', customer, 'GBP', null, now(), 0, '[]', '[]'
			from (values ('own', '7'), ('other', '8'), ('guest', null)) as v (id, customer) where %[2]s;
			insert into aggregate_states select 'order', unnest('{own,other,guest}'::text[]), %[1]d, now()`, version, condition))
		require.NoError(t, err)
	}
	applyVersion(1, "true")
	server := querytest.StartServer(t, db.Config().ConnString(), testissuer.StartIssuer(t), querymain.Service{
		Projection: "orders", Handler: func(pool *pgxpool.Pool, guard *fresh.Guard) http.Handler {
			return NewHandler(queries.NewQueries(pool), guard, "customer_id")
		},
	})
	signIn := func(id any) querytest.Client {
		return server.SignIn(testissuer.Claims{"scope": service.Read, "customer_id": id})
	}

	for _, client := range []querytest.Client{signIn("7"), signIn(7)} {
		for _, path := range []string{"/v1/orders", "/v1/orders?customerId=7", "/v1/orders?status=placed", "/v1/orders/own"} {
			body := client.ReadBody(path, http.StatusOK)
			require.Contains(t, body, `"own"`)
			require.NotRegexp(t, "other|guest", body)
		}
		client.ReadBody("/v1/customers/7", http.StatusOK)
		client.ReadBody("/v1/orders/other", http.StatusNotFound)
		client.ReadBody("/v1/orders/guest", http.StatusNotFound)
		for _, path := range []string{"orders?customerId=8", "customers/8", "reports/daily-sales", "reports/top-products", "reports/top-customers"} {
			require.Contains(t, client.ReadBody("/v1/"+path, http.StatusForbidden), "customer-restricted")
		}
	}
	for _, client := range []querytest.Client{server.SignIn(testissuer.Claims{"scope": service.Read}), signIn(nil), signIn(""), signIn([]string{"7"})} {
		for _, path := range []string{"/v1/orders", "/v1/orders/guest", "/v1/orders/own/watch", "/v1/customers/7"} {
			require.Contains(t, client.ReadBody(path, http.StatusForbidden), "customer_id")
		}
	}

	readOwn, readOther := signIn(7).OpenStream("/v1/orders/own/watch"), signIn(7).OpenStream("/v1/orders/other/watch")
	require.Contains(t, readOwn(), `"version":1`)
	applyVersion(2, "false")
	require.JSONEq(t, `{"orderId":"own","version":2}`, readOwn())
	require.Empty(t, readOwn())
	applyVersion(3, "true")
	_, err := db.Exec(ctx, `update orders_g1.orders set customer_id = '7', version = 4; update orders_g1.aggregate_states set version = 4`)
	require.NoError(t, err)
	require.Contains(t, readOther(), `"version":4`, "the stream must have neither the other customer's versions nor the deletion")
}
