// Package migrate applies a set of goose migrations, and the grants that go with them.
//
//	//go:embed 0*.sql
//	var migrations embed.FS
//
//	var Tables = migrate.Tables{Migrations: migrations, VersionTable: "desk_migrations", Grants: migrate.Grants("tickets")}
//
// Each set has its own version table, so Freshet's tables and yours are versioned independently. A service that already
// has a migration tool can keep it: Freshet only needs its projector to have read access to the tables.
package migrate
