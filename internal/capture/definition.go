package capture

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/sqlprogram"
)

// Definition is one version of a SQL projection.
type Definition struct {
	Name               string
	Version            int32
	FilePath, FileText string
	Program            *sqlprogram.Program
}

// Version identifies a stored [Definition].
type Version struct {
	Name   string
	Number int32
	// Fingerprint is that of the definition's Program.
	Fingerprint, FilePath string
}

// ListVersions returns the stored definitions, ordered by name and number.
func ListVersions(ctx context.Context, db postgres.DB) ([]Version, error) {
	rows, _ := db.Query(ctx, `select name, version, fingerprint, file_path from freshet.sql_projections order by name collate "C", version`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Version])
}

// ReadDefinition returns an error that wraps [pgx.ErrNoRows] if the definition is not stored.
func ReadDefinition(ctx context.Context, db postgres.DB, name string, version int32) (Definition, error) {
	d := Definition{Name: name, Version: version}
	var program []byte
	err := db.QueryRow(ctx, `select file_path, file_text, program from freshet.sql_projections where name = $1 and version = $2`, name, version).
		Scan(&d.FilePath, &d.FileText, &program)
	if err == nil {
		err = json.Unmarshal(program, &d.Program)
	}
	return d, wrapReadError(err, name, version)
}

func wrapReadError(err error, name string, version int32) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("read version %d of projection %s: %w", version, name, err)
}

// ListRelations returns the quoted name of a view for each source. The view has the source's columns and all its rows, the
// projector role may read it, and a lock on it extends to the source's tables.
func (d Definition) ListRelations() []string {
	relations := make([]string, len(d.Program.Sources))
	for i := range relations {
		// The name is that of freshet.format_view_name.
		relations[i] = pgx.Identifier{"freshet", fmt.Sprintf("%s_v%d_source_%d", d.Name, d.Version, i)}.Sanitize()
	}
	return relations
}

// encodeInputs returns p's sources and dependencies as the SQL functions take them.
func encodeInputs(p *sqlprogram.Program) (string, error) {
	sources := make([]map[string]any, len(p.Sources))
	for i, source := range p.Sources {
		columns := make([]string, len(source.Columns))
		for j, column := range source.Columns {
			columns[j] = column.Name
		}
		sources[i] = map[string]any{
			"schema": source.Schema, "table": source.Table, "includesDescendants": source.IncludesDescendants,
			"columns": columns, "primaryKey": source.PrimaryKey, "lcMonetary": cmp.Or(p.Settings["lc_monetary"], "C"),
		}
	}
	encoded, err := json.Marshal(map[string]any{"sources": sources, "dependencies": p.Dependencies})
	return string(encoded), err
}
