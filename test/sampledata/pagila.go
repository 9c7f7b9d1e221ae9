package sampledata

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

var (
	copyBlock    = regexp.MustCompile(`(?ms)^(COPY [^\n]* FROM stdin);\n(.*?)^\\\.$`)
	ownerCommand = regexp.MustCompile(`(?m)^(ALTER .* OWNER TO|GRANT|REVOKE) .*;$`)
)

// LoadPagila loads Pagila into an empty schema, and returns a view for each of its own eight.
func LoadPagila(t *testing.T, conn *pgx.Conn, schema string) []View {
	definitions := ownerCommand.ReplaceAllString(readDataFile(t, "FRESHET_SHARED_DATA", "pagila/pagila-schema.sql"), "")
	execSQL(t, conn, replaceSchema(definitions, schema)+"; set session_replication_role = replica")
	for _, block := range copyBlock.FindAllStringSubmatch(readDataFile(t, "FRESHET_SHARED_DATA", "pagila/pagila-data.sql"), -1) {
		copyRows(t, conn, replaceSchema(block[1], schema), block[2])
	}
	execSQL(t, conn, "reset all; analyze")

	// A materialized view of the write database is outdated, so its definition is the expected query.
	rows, _ := conn.Query(t.Context(), `
		select relname, format('select * from %s.%I', relnamespace::regnamespace, relname), case relkind when 'm' then rtrim(pg_get_viewdef(oid), ';') else '' end, ''
		from pg_class where relnamespace = $1::text::regnamespace and relkind in ('v', 'm') order by 1`, schema)
	views, err := pgx.CollectRows(rows, pgx.RowToStructByPos[View])
	require.NoError(t, err)
	require.Len(t, views, 8)

	// group_concat has no defined order, so its items are sorted. In actor_info they are nested, and so sorted by word.
	const sortItems = "array(select unnest(regexp_split_to_array(%s, ', |: ')) order by 1)"
	for i, view := range views {
		switch view.Name {
		case "actor_info":
			views[i].ComparedColumns = "actor_id, first_name, last_name, " + fmt.Sprintf(sortItems, "film_info")
		case "film_list", "nicer_but_slower_film_list":
			views[i].ComparedColumns = "fid, title, description, category, price, length, rating, " + fmt.Sprintf(sortItems, "actors")
		}
	}
	return views
}
