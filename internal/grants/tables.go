package grants

// The roles that all deployments share by default. sql.UseDeploymentRoles substitutes a deployment's own.
const (
	CommandRole   = "freshet_command"
	DebeziumRole  = "freshet_debezium"
	ProjectorRole = "freshet_projector"
	QueryRole     = "freshet_query"
	MonitorRole   = "freshet_monitor"
)

// Outbox lists the grants on Freshet's objects in the write database.
var Outbox = []Grant{
	{CommandRole, "usage", Schema, "freshet"},
	{CommandRole, "select, insert, update", Table, "freshet.aggregate_versions"},
	{CommandRole, "insert", Table, "public.outbox"},
	{CommandRole, "select", Table, "freshet.aggregate_types"},

	{DebeziumRole, "usage", Schema, "freshet"},
	{DebeziumRole, "select", Table, "public.outbox"},
	{DebeziumRole, "select", Table, "freshet.captured_rows"},
	{DebeziumRole, "execute", Function, "freshet.mark()"},

	// A projector needs the write privileges because it audits while no monitor does.
	{ProjectorRole, "usage", Schema, "freshet"},
	{ProjectorRole, "select", AllTables, "freshet"}, // with the views of the SQL projections' sources
	{ProjectorRole, "select, insert, delete", Table, "public.outbox"},
	{ProjectorRole, "select, insert, delete", Table, "freshet.captured_rows"},
	{ProjectorRole, "select, update", Table, "freshet.prunes"},
	{ProjectorRole, "execute", Function, "freshet.install_outbox_triggers()"},

	{MonitorRole, "usage", Schema, "freshet"},
	{MonitorRole, "select", AllTables, "freshet"},
	{MonitorRole, "select, insert, delete", Table, "public.outbox"},
	{MonitorRole, "select, insert, delete", Table, "freshet.captured_rows"},
	{MonitorRole, "update", Table, "freshet.prunes"},
	{MonitorRole, "update", Column, "freshet.aggregate_types.partitions"},
	{MonitorRole, "execute", Function, "freshet.drop_lost_slot(text)"},
	{MonitorRole, "execute", Function, "freshet.install_outbox_triggers()"},
	{MonitorRole, "execute", Function, "freshet.drop_connector_slot(text)"},
}

// Engine lists the grants on Freshet's objects in the read database.
var Engine = []Grant{
	{ProjectorRole, "create", Database, ""},
	{ProjectorRole, "usage", Schema, "freshet"},
	{ProjectorRole, "select, insert, update, delete", Table, "freshet.generations"},
	{ProjectorRole, "select, insert, update, delete", Table, "freshet.checkpoints"},
	{ProjectorRole, "select, insert, update, delete", Table, "freshet.parked"},
	{ProjectorRole, "select, insert, update, delete", Table, "freshet.jobs"},
	{ProjectorRole, "select", Table, "freshet.audit"},
	{ProjectorRole, "select, insert, update", Table, "freshet.projector_audit"},
	{ProjectorRole, "select, insert", Table, "freshet.discarded"},
	{ProjectorRole, "select, insert, delete", Table, "freshet.drifted_aggregates"},
	{ProjectorRole, "select, insert", Table, "freshet.reverted_states"},

	{MonitorRole, "usage", Schema, "freshet"},
	{MonitorRole, "select", AllTables, "freshet"},
	{MonitorRole, "insert, update", Table, "freshet.audit"},
	{MonitorRole, "delete", Table, "freshet.parked"},
}

// OrdersWrite lists the grants on the order service's tables in the write database.
var OrdersWrite = []Grant{
	{CommandRole, "select, insert, update", Table, "orders"},
	{CommandRole, "select, insert, delete", Table, "order_history"},
	{CommandRole, "select, insert, delete", Table, "idempotency_keys"},

	{ProjectorRole, "select", Table, "orders"},
	{ProjectorRole, "select", Table, "order_history"},
}

// ListGenerationGrants returns the grants with which the monitor audits a generation. schema needs no quotes, since it
// is a projection's name and a number.
func ListGenerationGrants(schema string) []Grant {
	return []Grant{
		{MonitorRole, "usage", Schema, schema},
		{MonitorRole, "select", Table, schema + ".aggregate_states"},
		{MonitorRole, "select, delete", Table, schema + ".inbox_messages"},
		{MonitorRole, "select, update", Table, schema + ".freshness"},
	}
}

// ListViewGrants returns the grants that a query API needs on every projection. sql.Publish issues them, together with
// those on the projection's other views, whose names only the catalog has.
func ListViewGrants(projection string) []Grant {
	return []Grant{
		{QueryRole, "usage", Schema, projection},
		{QueryRole, "select", Table, `"` + projection + `".freshness`},
	}
}
