package grants

// ListRowsGenerationGrants returns the further grants with which the monitor audits a generation of a SQL projection. None
// shows a source row.
func ListRowsGenerationGrants(schema string) []Grant {
	return []Grant{
		{MonitorRole, "select, update", Table, schema + `."$engine_state"`},
		{MonitorRole, "select, delete", Table, schema + `."$engine_inbox"`},
		{MonitorRole, "select", Table, schema + `."$engine_pending"`},
		{MonitorRole, "select", Table, schema + `."$engine_corrections"`},
	}
}
