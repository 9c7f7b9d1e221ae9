package sqlcompiler_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/sqlprogram"
)

const viewsPerSeed = 3

func getIntegerVariable(t testing.TB, name string, defaultValue int) int {
	if os.Getenv(name) == "" {
		return defaultValue
	}
	value, err := strconv.Atoi(os.Getenv(name))
	require.NoError(t, err, name)
	return value
}

// runSeed returns the first difference from PostgreSQL, or "". editSQL may change the program's functions.
func runSeed(f *fixture, seed int, editSQL func(string) string) string {
	g := newGenerator(uint64(seed))
	history := g.generateSchema()
	f.resetSchemas(history)
	f.queries = map[string]string{}
	var text string
	for len(f.queries) < viewsPerSeed {
		name, sql := fmt.Sprint("v", len(f.queries)), g.generateQuery(g.IntN(3))
		// PostgreSQL rejects some full joins. Nested joins of views could also yield very many rows.
		if _, err := f.writeDB.Exec(f.ctx, "explain "+sql); err != nil && strings.Contains(err.Error(), "FULL JOIN") || len(sql) > 1500 {
			continue
		}
		f.execute(f.writeDB, "create view "+name+" as "+sql)
		text += "create materialized view " + name + " as " + sql + ";\n"
		f.queries[name] = sql
		if len(sql) < 300 {
			g.relations = append(g.relations, name)
		}
	}
	program, err := f.compile(text)
	require.NoError(f.t, err, text)
	for _, view := range program.Views {
		for _, effect := range view.Effects {
			if strings.Contains(effect.Reason, "not split") {
				return fmt.Sprintf("view %s as %s\n%s", view.Name, f.queries[view.Name], effect.Reason)
			}
		}
	}
	for i, sql := range program.SchemaSQL {
		program.SchemaSQL[i] = editSQL(sql)
	}
	result := f.installProgram(program)
	for batch := 0; ; batch++ {
		if result != (sqlprogram.Result{}) {
			return fmt.Sprintf("unexpected result %+v\n%s%s", result, text, history)
		}
		if difference := f.findDifference(); difference != "" {
			return difference + "\n" + text + history
		}
		if batch == getIntegerVariable(f.t, "FRESHET_SQLVIEW_BATCH_COUNT", 12) {
			return ""
		}
		transaction := g.generateTransaction()
		history += "\n" + transaction
		result = f.applyChange(transaction)
	}
}

// FRESHET_SQLVIEW_SEED is the first seed, and FRESHET_SQLVIEW_SEED_COUNT the number of seeds. Each seed has a schema and
// viewsPerSeed views, which are compared after the load and after each of FRESHET_SQLVIEW_BATCH_COUNT transactions.
func TestGeneratedViewsEqualPostgreSQL(t *testing.T) {
	first := getIntegerVariable(t, "FRESHET_SQLVIEW_SEED", 0)
	for i := range getIntegerVariable(t, "FRESHET_SQLVIEW_SEED_COUNT", 10) {
		t.Run(fmt.Sprint(first+i), func(t *testing.T) {
			if difference := runSeed(newFixture(t, ""), first+i, func(sql string) string { return sql }); difference != "" {
				t.Error(difference)
			}
		})
	}
}

func TestGeneratedViewsDetectPlantedBugs(t *testing.T) {
	for name, replacer := range map[string]*strings.Replacer{
		"an empty group is kept": strings.NewReplacer("where row_count = 0", "where false"),
		"equal rows are one row": strings.NewReplacer(`generate_series(1, "$weight")`, `generate_series(1, least("$weight", 1))`),
	} {
		f := newFixture(t, "")
		seed := 0
		for seed < 12 && runSeed(f, seed, replacer.Replace) == "" {
			seed++
		}
		assert.Less(t, seed, 12, name)
		t.Logf("%s: detected by seed %d", name, seed)
	}
}
