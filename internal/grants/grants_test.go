package grants

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFormatScriptGuardsEachRole(t *testing.T) {
	require.Equal(t, `do $$
begin
    if to_regrole('writer') is not null then
        execute format('grant create on database %I to writer', current_database());
        grant select, insert on s.t to writer;
        grant update (c) on s.t to writer;
    end if;
    if to_regrole('reader') is not null then
        grant select on all tables in schema s to reader;
    end if;
end $$;
`, FormatScript([]Grant{
		{"writer", "create", Database, ""}, {"writer", "select, insert", Table, "s.t"}, {"writer", "update", Column, "s.t.c"},
		{"reader", "select", AllTables, "s"},
	}))
}
