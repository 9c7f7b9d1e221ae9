package views_test

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/querytest"
)

func TestFiltersFormatsAndRejections(t *testing.T) {
	f := newFixture(t, `
		create type mood as enum ('sad', 'happy');
		create table items (id int, name text, total numeric, paid bool, mood mood, "order" int, "a.b, ""c" json, at timestamptz);
		insert into items values (1, 'Acme', 12345678901234567890.123456789010, true, 'sad', 3, E'{"a":\n1}', '2030-01-01 00:00Z'),
			(2, '=1+1', -5, false, 'happy', 2, null, null), (3, 'a,"b*', null, null, null, 1, null, null), (4, '', '-Infinity', null, null, 0, null, null),
			(5, null, 0, null, null, 0, null, null), (6, ' -7', 1, null, null, 0, null, null)`, `
		set timezone = 'Europe/Paris';
		create materialized view list as select * from items; create unique index on list (id);
		create view hours as select extract(hour from at) as hour from list where id = 1;
		create view large as select id, repeat('x', 3000000) as filler from list;
		create view failing as select n, repeat('x', 1000) as filler, 1 / (1000 - n) as quotient from generate_series(1, 1000) as n`)
	client := f.startServer(nil)

	for filter, expected := range map[string]string{
		"name=eq.Acme": "1", "name=eq.": "4", "name=neq.Acme": "2346", "id=gt.4": "56", "id=gte.2&id=lt.4": "23", "id=lte.1": "1", "id=not.gt.1": "1",
		"name=like.A*": "1", "name=ilike.a*": "13", "name=like.*%5C*": "3", "name=not.like.%25c_e": "2346", "id=in.(1,3)": "13", "id=in.()": "",
		"id=not.in.(1,3)": "2456", "name=in." + url.QueryEscape(`("a,\"b*",Acme)`): "13", "name=is.null": "5", "total=not.is.null": "12456", "paid=is.true": "1",
		"paid=is.not_null": "12", "paid=not.is.false": "13456", "mood=gt.sad": "2", "%22order%22=eq.2": "2", "at=eq.2030-01-01T01:00": "1",
		"total=eq.12345678901234567890.12345678901": "1", url.QueryEscape(`a.b, "c`) + "=not.is.null": "1", "name=eq.'%3B--": "",
		"order=order,id.desc": "654321", "order=" + url.QueryEscape(`"a.b, \"c".desc.nullslast`) + "&limit=1": "1",
	} {
		actual := ""
		for _, item := range readPage(t, client, shopPath+"list?select=id&"+filter).Items {
			actual += strings.Trim(string(item), `{"id:}`)
		}
		require.Equal(t, expected, actual, filter)
	}

	cursor := *readPage(t, client, shopPath+"list?limit=1").NextCursor
	encodeCursor := func(keys string) string {
		return "cursor=" + base64.RawURLEncoding.EncodeToString([]byte(`{"v":"\"shop\".\"list\"","k":[`+keys+`]}`))
	}
	for query, expected := range map[string]string{
		"absent=eq.1": `unknown column "absent"`, "select=id,absent": `unknown column "absent"`, "order=absent.desc": `unknown column "absent"`, "order=id.down": `".down"`,
		"id=equals.1": `unknown operator "equals"`, "id=1": `unknown operator "1"`, "id=": "unknown operator", "id=eq": "lacks a value", "id=in.1": "takes a list",
		"name=eq.a&id=in.(1,x2)": `id has the value "x2"`, "id=eq.": `id has the value ""`, "id=eq.99999999999": `"99999999999"`, "at=gt.soon": `"soon"`,
		"mood=eq.angry": `"angry", which is not valid for the type mood`, "id=like.1": `"like" takes text`, "id=is.true": `"true"`, "name=like.a%5C": "escape character",
		"name=eq.%00": "U+0000", "name=eq.%ff": "UTF-8", "name=like.%": "percent-encoded", "select=id&select=id": "once", "select=%22id": "closing double quote",
		"id=in.(" + strings.Repeat("1,", 1000) + "1)": "at most 1000", strings.Repeat("id=gt.0&", 51): "50 filters",
		"cursor=x": "nextCursor", "order=id.desc&cursor=" + cursor: "nextCursor", encodeCursor(""): "nextCursor", encodeCursor(`{"h":-1}`): "nextCursor",
		encodeCursor(`{"c":"id","t":"N","x":"a"}`): "nextCursor", encodeCursor(`{"c":"ctid"}`): "nextCursor", "token=x": "tokens",
	} {
		for _, path := range []string{"list?", "list/watch?"} {
			var problem struct {
				Detail string `json:"detail"`
			}
			require.NoError(t, json.Unmarshal([]byte(client.ReadBody(shopPath+path+query, http.StatusBadRequest)), &problem))
			if path == "list?" || !strings.Contains(query, "cursor") {
				require.Contains(t, problem.Detail, expected, query)
			}
		}
	}
	client.ReadBody(shopPath+"list?limit=501", http.StatusUnprocessableEntity)
	client.ReadBody(shopPath+"hours?cursor="+cursor, http.StatusBadRequest)
	for _, path := range []string{"shop/items", "shop/freshness", "shop/aggregate_states", "shop/list$rows", "public/items", "pg_catalog/pg_views", "shop_g1/list"} {
		require.Contains(t, client.ReadBody("/v1/views/"+path, http.StatusNotFound), "view-not-found")
	}

	require.Equal(t, `{"items":[{"id":1,"name":"Acme","total":12345678901234567890.123456789010,"paid":true,"mood":"sad","order":3,"a.b, \"c":{"a":1},`+
		`"at":"2030-01-01T01:00:00+01:00"}],"nextCursor":null}`, client.ReadBody(shopPath+"list?id=eq.1", http.StatusOK))
	require.Equal(t, `{"hour":1}`, string(readPage(t, client, shopPath+"hours").Items[0]))
	require.Len(t, readPage(t, client, shopPath+"large").Items, 2)
	require.Contains(t, client.ReadBody(shopPath+"large?order=filler&limit=1", http.StatusBadRequest), "do not fit in a cursor")
	require.NotContains(t, client.ReadBody(shopPath+"failing", http.StatusInternalServerError), "zero")

	csvClient := client.AddHeader("Accept", "application/json;q=0.5, text/csv")
	require.Equal(t, "name,total,paid\r\n\"' -7\",1,\r\n,0,\r\n\"\",\"'-Infinity\",\r\n\"a,\"\"b*\",,\r\n\"'=1+1\",-5,false\r\nAcme,12345678901234567890.123456789010,true\r\n",
		csvClient.ReadBody(shopPath+"list?select=name,total,paid&order=id.desc", http.StatusOK))
	require.Equal(t, "id\r\n", client.AddHeader("Accept", "text/csv; charset=utf-8").ReadBody(shopPath+"list?select=id&id=eq.0", http.StatusOK))
	require.Equal(t, 1000, strings.Count(csvClient.ReadBody(shopPath+"failing?n=lt.1000", http.StatusOK), "\n"))
	csvClient.ReadBody(shopPath+"list?id=eq.x", http.StatusBadRequest)
	response, err := csvClient.SendRequest(shopPath + "failing")
	require.NoError(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)

	f.executeSQL(`revoke select on shop.list, shop.hours from freshet_query; grant select (id, mood) on shop.list to freshet_query`)
	require.Equal(t, `{"id":1,"mood":"sad"}`, string(readPage(t, client, shopPath+"list").Items[0]))
	client.ReadBody(shopPath+"hours", http.StatusNotFound)
}

func TestCutoversFailNoRead(t *testing.T) {
	const file = `create materialized view list as select %s from numbers; create unique index on list (id)`
	f := newFixture(t, fmt.Sprintf(numbersSQL, 100), fmt.Sprintf(file, "id, total"))
	client := f.startServer(nil)
	readEvent := client.OpenStream(shopPath + "list/watch?id=eq.1")
	require.Contains(t, readEvent(), `{"id":1,"total":1}`)
	var isDone atomic.Bool
	var readers errgroup.Group
	for _, read := range [][3]string{{"application/json", shopPath + "list?total=eq.7", "7"}, {"text/csv", shopPath + "list", "100"}, {"*/*", "/v1/views", "total"}} {
		readers.Go(func() error {
			for !isDone.Load() {
				response, err := client.AddHeader("Accept", read[0]).SendRequest(read[1])
				if err != nil {
					return err
				}
				body, err := io.ReadAll(response.Body)
				if _ = response.Body.Close(); err != nil || response.StatusCode != http.StatusOK || !strings.Contains(string(body), read[2]) {
					return fmt.Errorf("%v: %s %s: %w", read, response.Status, body, err)
				}
			}
			return nil
		})
	}
	for _, version := range [][2]string{
		{"id, total, parity", `{"id":1,"total":1,"parity":1}`}, {"id, total::text", `{"id":1,"total":"1"}`}, {"total::numeric(5, 1), id", `{"total":1.0,"id":1}`},
	} {
		f.applyFile(fmt.Sprintf(file, version[0]))
		require.Equal(t, version[1], string(readPage(t, client, shopPath+"list").Items[0]))
		require.Contains(t, readEvent(), version[1])
	}
	isDone.Store(true)
	require.NoError(t, readers.Wait())
	require.JSONEq(t, `{"projections":[{"name":"shop","views":[{"name":"list","materialized":true,"hasPolicy":false,
		"columns":[{"name":"total","type":"numeric(5,1)"},{"name":"id","type":"integer"}]}]}]}`, client.ReadBody("/v1/views", http.StatusOK))
	require.Contains(t, client.ReadBody("/openapi.json", http.StatusOK), `"total":{"description":"numeric(5,1)","type":["number","null"]}`)

	require.NoError(t, readdb.DropGeneration(t.Context(), f.db, f.serving))
	require.Empty(t, readEvent())
	client.ReadBody(shopPath+"list", http.StatusNotFound)
	require.Eventually(t, func() (isListening bool) {
		err := f.db.QueryRow(t.Context(), `select exists (select from pg_stat_activity where datname = current_database() and query like 'listen%')`).Scan(&isListening)
		return err == nil && !isListening
	}, querytest.Timeout, 20*time.Millisecond)
}

func TestTokensAndSharedWatch(t *testing.T) {
	f := newFixture(t, fmt.Sprintf(numbersSQL, 3), `create materialized view list as select id, total from numbers`)
	client, pool := f.startSingleConnectionServer(nil)
	token := event.Token{Type: event.RowsType, ID: "200", Version: 1, OccurredAt: time.Unix(1, 0)}.String()
	require.Contains(t, client.AddHeader("Prefer", "wait=0").ReadBody(shopPath+"list?token="+token, http.StatusServiceUnavailable), "not-yet-visible")
	require.Contains(t, client.AddHeader(fresh.MaxStalenessHeader, "60").ReadBody(shopPath+"list", http.StatusServiceUnavailable), "too-stale")

	const watcherCount, target = 100, shopPath + "list/watch?id=eq.1"
	countScans := func() int64 { return f.sumStatistics(pool, "seq_scan + idx_scan") }
	scansBefore, startedAt := countScans(), time.Now()
	var streams []func() string
	for range watcherCount {
		streams = append(streams, client.OpenStream(target))
		require.Equal(t, `{"items":[{"id":1,"total":1}],"nextCursor":null}`, streams[len(streams)-1]())
	}
	f.changeRows(`update list set total = 0 where id = 2`) // outside the page
	// Without a notification, the shared result is out of date when the token passes.
	f.executeSQL(`update shop_g1.list set total = 9 where id = 1; insert into shop_g1."$engine_inbox" values ('200', now(), 1)`)
	for _, readEvent := range append([]func() string{client.OpenStream(target + "&token=" + token)}, streams...) {
		require.Contains(t, readEvent(), `"total":9`)
	}
	// A joining watcher causes a query at most once for each of the guard's polls. The constant covers this test's own statements.
	require.LessOrEqual(t, countScans()-scansBefore, 20+int64(time.Since(startedAt)/(200*time.Millisecond)))

	f.changeRows(`update freshness set fresh_as_of = '2020-01-01Z'`)
	_, header := client.AddHeader(fresh.TokenHeader, token).ReadResponse(shopPath+"list", http.StatusOK)
	require.Equal(t, "2020-01-01T00:00:00Z", header.Get(fresh.AsOfHeader))
}
