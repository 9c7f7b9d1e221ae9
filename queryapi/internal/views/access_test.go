package views_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/queryapi/internal/querytest"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service"
	"freshet.test/freshet/test/testissuer"
)

const (
	ownersSQL = `create table orders (id int, owner text, note text); insert into orders values (1, 'ann', '1'), (2, 'bob', 'secret'), (3, 'ann', '3')`
	viewsSQL  = `
		create materialized view list as select * from orders; create unique index on list (id);
		create materialized view totals as select count(*) from orders;
		create view own_count as select count(*) from list;
		create view mixed as select id, count from list, totals;
		create view constant as select 1 as one;`
	policySQL = `create policy own_rows on list using (owner = current_setting('request.jwt.claims', true)::jsonb ->> 'name');`
)

func TestPoliciesSeeClaimsAndScopesOpenViews(t *testing.T) {
	f := newFixture(t, ownersSQL, viewsSQL+policySQL)
	server, pool := f.startSingleConnectionServer(testissuer.StartIssuer(t))
	ann, bob := server.SignIn(testissuer.Claims{"name": "ann"}), server.SignIn(testissuer.Claims{"name": "bob", "scope": service.Read})

	require.Equal(t, []string{`{"id":1}`, `{"id":3}`}, readAllPages(t, ann, shopPath+"list?select=id&limit=1", nil))
	require.Equal(t, []string{`{"id":2}`}, readAllPages(t, bob, shopPath+"list?select=id&limit=1", nil))
	require.Equal(t, []string{`{"count":2}`}, readAllPages(t, ann, shopPath+"own_count?", nil))
	require.Equal(t, []string{`{"id":2,"count":3}`}, readAllPages(t, bob, shopPath+"mixed?", nil))
	require.Equal(t, "id\r\n2\r\n", bob.AddHeader("Accept", "text/csv").ReadBody(shopPath+"list?select=id", http.StatusOK))
	require.Empty(t, readPage(t, f.startServer(nil), shopPath+"list").Items, "without sign-in the claims are {}")
	for _, path := range []string{shopPath + "totals", shopPath + "totals/watch", shopPath + "mixed", shopPath + "constant", shopPath + "absent", "/claims"} {
		require.Contains(t, ann.ReadBody(path, http.StatusForbidden), "insufficient-scope")
		server.ReadBody(path, http.StatusUnauthorized)
	}
	server.ReadBody(shopPath+"list", http.StatusUnauthorized)
	require.Contains(t, bob.ReadBody("/claims", http.StatusOK), `\"name\":\"bob\"`)

	for _, request := range []struct {
		query  string
		status int
	}{{"", http.StatusOK}, {"id=eq.x", http.StatusBadRequest}} {
		ann.ReadBody(shopPath+"list?"+request.query, request.status)
		var remaining string
		require.NoError(t, pool.QueryRow(t.Context(), `select concat(current_setting('request.jwt.claims', true), current_setting('TimeZone'))`).Scan(&remaining))
		require.Equal(t, "Asia/Tokyo", remaining)
	}

	for _, path := range []string{"/v1/views", "/openapi.json"} {
		require.Contains(t, ann.ReadBody(path, http.StatusOK), "own_count")
		require.NotRegexp(t, "totals|mixed|constant", ann.ReadBody(path, http.StatusOK))
		require.Contains(t, bob.ReadBody(path, http.StatusOK), "totals")
	}
	document := server.ReadBody("/openapi.json", http.StatusOK)
	require.Regexp(t, `"title":"Own queries".*"/claims".*"/v1/views"`, document)
	require.NotContains(t, document, "shop")

	const target = shopPath + "list/watch?select=id"
	readAnn, readBob := ann.OpenStream(target), bob.OpenStream(target)
	require.Contains(t, readAnn(), `[{"id":1},{"id":3}]`)
	require.Contains(t, readBob(), `[{"id":2}]`)
	f.changeRows(`update list set owner = 'bob' where id = 3`)
	require.Contains(t, readAnn(), `[{"id":1}]`)
	require.Contains(t, readBob(), `[{"id":2},{"id":3}]`)

	readExpiring := server.SignIn(testissuer.Claims{"name": "ann", "exp": time.Now().Unix() + 3}).OpenStream(target)
	require.NotEmpty(t, readExpiring())
	require.Empty(t, readExpiring())
}

func TestCutoverChangesAccessAtOnce(t *testing.T) {
	f := newFixture(t, ownersSQL, viewsSQL+policySQL)
	server := f.startServer(testissuer.StartIssuer(t))
	ann, bob := server.SignIn(testissuer.Claims{"name": "ann"}), server.SignIn(testissuer.Claims{"name": "bob", "scope": service.Read})
	ann.ReadBody(shopPath+"list", http.StatusOK)
	f.applyFile(viewsSQL)
	ann.ReadBody(shopPath+"list", http.StatusForbidden)

	readBob := bob.OpenStream(shopPath + "list/watch")
	require.Contains(t, readBob(), "ann")
	f.applyFile(viewsSQL + policySQL)
	require.Empty(t, readBob(), "a stream that all callers shared must end")
	readAnn := ann.OpenStream(shopPath + "list/watch")
	require.NotContains(t, readAnn(), "bob")
	f.applyFile(viewsSQL)
	require.Empty(t, readAnn())

	f.applyFile(viewsSQL + `create policy failing on list using (note::int > 0)`)
	require.NotContains(t, ann.ReadBody(shopPath+"list?note=neq.1", http.StatusInternalServerError), "secret")
	superuser := querytest.StartServer(t, f.db.Config().ConnString(), nil, querymain.Service{})
	for _, view := range []string{"list", "mixed"} {
		require.Contains(t, superuser.ReadBody(shopPath+view, http.StatusServiceUnavailable), "policy does not apply")
	}
	superuser.ReadBody(shopPath+"totals", http.StatusOK)
}
