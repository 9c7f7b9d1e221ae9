// Package sql embeds the project's SQL. Outbox and Engine are Freshet's own tables, for any domain; the Orders
// variables belong to the order service.
package sql

import (
	"embed"
	"io/fs"

	"freshet.test/freshet/internal/grants"
)

//go:embed outbox/0*.sql engine/0*.sql write/0*.sql
var migrations embed.FS

const createSchema = "create schema if not exists freshet;"

// The tables that are migrated. Their grants skip the roles that do not exist.
var (
	// Outbox is in the write database.
	Outbox = Tables{
		Migrations: getMigrations("outbox"), VersionTable: "freshet.outbox_migrations", Prepare: createSchema,
		Grants: grants.FormatScript(grants.Outbox),
	}
	// Engine is in the read database.
	Engine = Tables{
		Migrations: getMigrations("engine"), VersionTable: "freshet.engine_migrations", Prepare: createSchema,
		Grants: grants.FormatScript(grants.Engine),
	}
	// OrdersWrite is in the write database.
	OrdersWrite = Tables{
		Migrations: getMigrations("write"), VersionTable: "order_migrations",
		Grants: grants.FormatScript(grants.OrdersWrite),
	}
)

// Read tables are never migrated: these run in the empty schema of each new generation.
var (
	//go:embed engine/generation.sql
	Generation string
	//go:embed engine/rows.sql
	RowsGeneration string
	//go:embed read/orders.sql
	OrdersRead string
)

// These scripts make a projection's views select from a generation's tables.
var (
	//go:embed engine/view_plan.sql
	ViewPlan string
	//go:embed engine/publish.sql
	Publish string
	//go:embed engine/read_stamps.sql
	ReadStamps string
	//go:embed engine/read_row_stamps.sql
	ReadRowStamps string
)

func getMigrations(directory string) fs.FS {
	files, _ := fs.Sub(migrations, directory) // fails only on an invalid path
	return files
}
