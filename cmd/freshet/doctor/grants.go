package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/grants"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/readdb"
)

// hasPrivilege reports whether g's role has its single privilege, directly or through another role.
func hasPrivilege(ctx context.Context, db *pgxpool.Pool, g grants.Grant) (isGranted bool, err error) {
	// A lookup by name needs USAGE on the table's schema, and the catalog does not. The cast raises the error for a missing table.
	const tableOID = `coalesce((select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace
		where array[nspname, relname]::text[] collate "default" = parse_ident($2)), $2::text::regclass)`
	var condition string
	args := []any{g.Role, g.Object, g.Privileges}
	switch g.Kind {
	case grants.Database, grants.Schema, grants.Function:
		condition = `has_` + string(g.Kind) + `_privilege($1, $2::text, $3)`
	case grants.AllTables:
		condition = `bool_and(has_table_privilege($1, oid, $3)) from pg_class where relnamespace = $2::text::regnamespace and relkind in ('r', 'v')`
	case grants.Table:
		condition = `has_table_privilege($1, ` + tableOID + `, $3)`
	case grants.Column:
		table, column, _ := strings.CutLast(g.Object, ".")
		condition, args = `has_column_privilege($1, `+tableOID+`, $4::text, $3)`, []any{g.Role, table, g.Privileges, column}
	}
	err = db.QueryRow(ctx, `select `+condition, args...).Scan(&isGranted)
	return isGranted, err
}

// checkGrants skips the roles that do not exist, since a team may use roles with other names.
func (c *checker) checkGrants(ctx context.Context, db *pgxpool.Pool, required []grants.Grant) finding {
	var existingRoles []string
	var database string
	if err := db.QueryRow(ctx, `select array_agg(rolname::text), current_database() from pg_roles`).Scan(&existingRoles, &database); err != nil {
		return classifyError(err)
	}
	var checkedRoles, absentRoles, incompleteRoles, fixes []string
	for _, g := range grants.SplitPrivileges(required) {
		purpose, isShared := strings.CutPrefix(g.Role, "freshet_")
		if deploymentRole := string(c.pipeline.Name) + "_" + purpose; isShared && g.Role != grants.DebeziumRole && slices.Contains(existingRoles, deploymentRole) {
			g.Role = deploymentRole
		}
		if !slices.Contains(existingRoles, g.Role) {
			absentRoles = append(absentRoles, g.Role)
			continue
		}
		quoted := g
		quoted.Role = pgx.Identifier{g.Role}.Sanitize()
		if g.Kind == grants.Database {
			g.Object, quoted.Object = database, pgx.Identifier{database}.Sanitize()
		}
		isGranted, err := hasPrivilege(ctx, db, g)
		if err != nil {
			return classifyError(err)
		}
		checkedRoles = append(checkedRoles, g.Role)
		if !isGranted {
			incompleteRoles, fixes = append(incompleteRoles, g.Role), append(fixes, quoted.FormatStatement())
		}
	}
	switch {
	case len(incompleteRoles) > 0:
		return newFailure(strings.Join(fixes, "; "), "privileges are missing for %s", joinNames(incompleteRoles))
	case len(absentRoles) > 0:
		return newSkippedCheck("there is no " + joinNames(absentRoles) + ", and roles of other names are not checked")
	}
	return newSuccess("complete for %s", joinNames(checkedRoles))
}

// checkServiceGrants omits the connector's grants, since its role is configurable.
func (c *checker) checkServiceGrants(ctx context.Context, db *pgxpool.Pool, required []grants.Grant) finding {
	return c.checkGrants(ctx, db, slices.DeleteFunc(slices.Clone(required), func(g grants.Grant) bool { return g.Role == grants.DebeziumRole }))
}

// checkConnectorRole checks the role in the connector's database.user.
func (c *checker) checkConnectorRole(ctx context.Context) finding {
	role := cmp.Or(c.connectorConfig["database.user"], grants.DebeziumRole)
	var canLogin, canReplicate bool
	err := c.pipeline.Write.QueryRow(ctx, `select rolcanlogin, `+provision.CanReplicateSQL+` from pg_roles where rolname = $1`, role).Scan(&canLogin, &canReplicate)
	switch quoted := (pgx.Identifier{role}).Sanitize(); {
	case errors.Is(err, pgx.ErrNoRows) && (c.connectorConfig == nil || strings.Contains(role, "${")):
		return newSkippedCheck("which role the connector uses is not known")
	case errors.Is(err, pgx.ErrNoRows):
		return newFailure("create role "+quoted+" login replication password '...'; then freshet migrate", "%s does not exist", role)
	case err != nil:
		return classifyError(err)
	case !canLogin || !canReplicate:
		return newFailure("alter role "+quoted+" login replication", "%s may not log in and replicate", role)
	}
	var required []grants.Grant
	for _, g := range grants.Outbox {
		if g.Role == grants.DebeziumRole {
			g.Role = role
			required = append(required, g)
		}
	}
	return c.checkGrants(ctx, c.pipeline.Write, required)
}

// checkSlotFunctionOwner checks the owner of the function through which the monitor drops an invalidated slot.
func (c *checker) checkSlotFunctionOwner(ctx context.Context) finding {
	var owner string
	var canReplicate bool
	if err := c.pipeline.Write.QueryRow(ctx, `
		select quote_ident(rolname), `+provision.CanReplicateSQL+` from pg_roles
		where oid = (select proowner from pg_proc where pronamespace = 'freshet'::regnamespace and proname = 'drop_lost_slot')`,
	).Scan(&owner, &canReplicate); err != nil {
		return classifyError(err)
	}
	if !canReplicate {
		return newWarning("alter role "+owner+" replication", "%s owns Freshet's tables and may not drop a slot, so an invalidated one would wait for freshet connector reset", owner)
	}
	return newSuccess("the monitor can drop an invalidated slot")
}

// checkOwnerAccess checks that the database's owner, which runs the CLI's commands, may read and drop the projectors' tables.
func (c *checker) checkOwnerAccess(ctx context.Context) finding {
	var owner string
	var schemaOwners []string
	if err := c.pipeline.Read.QueryRow(ctx, `
		select own.nspowner::regrole::text, array(
			select distinct made.nspowner::regrole::text from freshet.generations join pg_namespace made on made.nspname = schema_name
			where not pg_has_role(own.nspowner, made.nspowner, 'usage'))
		from pg_namespace own where nspname = 'freshet'`).Scan(&owner, &schemaOwners); err != nil {
		return classifyError(err)
	}
	if len(schemaOwners) > 0 {
		return newWarning("grant "+joinNames(schemaOwners)+" to "+owner, "%s may not read the tables that %s has built, as freshet status and explain do", owner, joinNames(schemaOwners))
	}
	return newSuccess("%s may read what the projectors build", owner)
}

// checkProjectionGrants checks the grants that a projector issues during a build. A role that is created later lacks them.
func (c *checker) checkProjectionGrants(ctx context.Context) finding {
	generations, err := readdb.ListGenerations(ctx, c.pipeline.Read, "")
	if err != nil {
		return classifyError(err)
	}
	var required []grants.Grant
	for _, g := range generations {
		if g.State == readdb.Serving && g.HasEngineTables {
			required = slices.Concat(required, grants.ListGenerationGrants(g.Schema), grants.ListViewGrants(g.Projection))
		}
	}
	if len(generations) == 0 && len(c.aggregateTypes) == 1 && provision.IsRowsType(c.aggregateTypes[0]) {
		return newWarning("freshet projection apply FILE", "no projection serves yet")
	}
	if len(required) == 0 {
		return newWarning(c.servers.StartCommand.FormatForComponent("projector"), "no projection serves yet")
	}
	return c.checkGrants(ctx, c.pipeline.Read, required)
}
