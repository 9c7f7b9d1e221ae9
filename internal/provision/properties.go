package provision

import (
	"context"
	"fmt"
)

// DatabaseProperties is what a read database for SQL projections must match in the write database.
type DatabaseProperties struct {
	MajorVersion int
	// CreateOptions are the clauses of CREATE DATABASE for the encoding and the locale.
	CreateOptions string
}

// ReadWriteDBProperties returns the properties of the write database.
func (s Servers) ReadWriteDBProperties(ctx context.Context) (p DatabaseProperties, _ error) {
	db, err := s.ConnectWriteDB(ctx)
	if err != nil {
		return p, err
	}
	defer db.Close(ctx)
	// The columns of pg_database differ between major versions.
	if err := db.QueryRow(ctx, `
		select current_setting('server_version_num')::int / 10000,
			format('encoding %L lc_collate %L lc_ctype %L', pg_encoding_to_char(encoding), datcollate, datctype) || case datlocprovider
				when 'i' then format(' locale_provider icu icu_locale %L', coalesce(fields ->> 'datlocale', fields ->> 'daticulocale'))
				when 'b' then format(' locale_provider builtin builtin_locale %L', fields ->> 'datlocale')
				else '' end || coalesce(' icu_rules ' || quote_literal(fields ->> 'daticurules'), '')
		from pg_database d, to_jsonb(d) fields where datname = current_database()`).Scan(&p.MajorVersion, &p.CreateOptions); err != nil {
		return p, fmt.Errorf("write database: %w", err)
	}
	return p, nil
}
