package sqlprogram

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// Generation is a program in a schema of the read database. The role that installs it must also maintain it, since only
// the tables' owner bypasses their policies.
type Generation struct {
	Program *Program
	Schema  string
}

// GetSettings returns the parameters under which the program's SQL runs in the read database.
func (g Generation) GetSettings() map[string]string {
	settings := maps.Clone(g.Program.Settings)
	settings["search_path"] = sqltext.FormatColumns("", slices.Concat([]string{g.Schema}, g.Program.ExtensionSchemas, []string{"pg_temp"}))
	settings["check_function_bodies"] = "off" // a function may precede one that it calls
	settings["jit"] = "off"                   // a disabled scan's cost would trigger it
	return settings
}

// formatSwitch returns a script that changes settings, and one that restores them later in the same transaction. The previous
// values are kept in placeholder parameters, so the scripts do not nest.
func formatSwitch(settings map[string]string) (change, restore string) {
	formatCopy := func(targetPrefix, sourcePrefix string) string {
		return fmt.Sprintf("select count(set_config('%s' || name, current_setting('%s' || name), true)) from unnest('{%s}'::text[]) name",
			targetPrefix, sourcePrefix, strings.Join(slices.Sorted(maps.Keys(settings)), ","))
	}
	const savedPrefix = "freshet.saved_"
	return formatCopy(savedPrefix, "") + ";\n" + sqltext.FormatSetConfig(settings), formatCopy("", savedPrefix)
}

// runWithSettings restores the caller's settings unless work fails.
func runWithSettings(ctx context.Context, tx pgx.Tx, settings map[string]string, work func() error) error {
	change, restore := formatSwitch(settings)
	if err := executeStatements(ctx, tx, change); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return executeStatements(ctx, tx, restore)
}

// executeStatements sends each statement after the previous one has run, so that it is parsed under that one's settings.
func executeStatements(ctx context.Context, tx pgx.Tx, statements ...string) error {
	for _, sql := range statements {
		if _, err := tx.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// FormatSchemaSQL returns the script that [Generation.Install] runs. It must run in one transaction, with
// standard_conforming_strings on, and restores the settings that it changes.
func (p *Program) FormatSchemaSQL(schema string) string {
	change, restore := formatSwitch(Generation{p, schema}.GetSettings())
	// Unlike CREATE SCHEMA IF NOT EXISTS, this needs no privilege on the database if the schema exists.
	quoted := sqltext.QuoteName(schema)
	create := "do " + sqltext.QuoteLiteral("begin if to_regnamespace("+sqltext.QuoteLiteral(quoted)+") is null then create schema "+quoted+"; end if; end")
	// A statement may end in a line comment.
	return strings.Join(slices.Concat([]string{create, change}, p.SchemaSQL, []string{restore, ""}), "\n;\n")
}

// Install creates the schema, if necessary, and its empty tables. [Generation.Load] must follow. It grants nothing.
func (g Generation) Install(ctx context.Context, tx pgx.Tx) error {
	return executeStatements(ctx, tx, g.Program.FormatSchemaSQL(g.Schema))
}
