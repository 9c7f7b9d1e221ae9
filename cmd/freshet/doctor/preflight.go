package doctor

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/service"
)

// RunPreflight checks that the role in servers.WriteDB can migrate that database and replicate from it, and that no other
// deployment does. It contacts no other server.
func RunPreflight(ctx context.Context, servers provision.Servers) (Report, error) {
	pool, err := service.Database(servers.WriteDB).OpenWithFixedSettings(ctx)
	if err != nil {
		return Report{}, err
	}
	defer pool.Close()
	c := &checker{pipeline: &monitor.Pipeline{Name: servers.Name}, servers: servers}
	c.pipeline.Write = pool

	const stage = monitor.WriteDB
	if c.checkDatabase(ctx, stage, pool) {
		c.runCheck(ctx, stage, "wal-level", c.checkWALLevel)
		hasSlotCapacity := c.runCheck(ctx, stage, "slot", c.checkSlotIsAvailable)
		if c.runCheck(ctx, stage, "replication-role", c.checkReplicationRole) && hasSlotCapacity {
			c.runCheck(ctx, stage, "replication-connection", c.checkReplicationConnection)
		}
		c.runCheck(ctx, stage, "create-privileges", c.checkCreatePrivileges)
		c.runCheck(ctx, stage, "object-names", c.checkObjectNames)
		c.runCheck(ctx, stage, "wal-limit", c.checkWALLimit)
	}
	return c.report, ctx.Err()
}

// checkSlotIsAvailable rejects the slot of a deployment of any name, since a database has only one outbox.
func (c *checker) checkSlotIsAvailable(ctx context.Context) finding {
	var existingSlot string
	if err := c.pipeline.Write.QueryRow(ctx, `
		select coalesce(min(slot_name::text), '') from pg_replication_slots where database = current_database() and slot_name ~ ('(^|_)' || $1 || '$')`,
		event.Deployment("").Slot()).Scan(&existingSlot); err != nil {
		return classifyError(err)
	}
	if existingSlot != "" {
		return newFailure("stop that deployment; if it no longer exists, run: select pg_drop_replication_slot('"+existingSlot+"')",
			"another deployment of Freshet has the slot %s in this database", existingSlot)
	}
	return c.checkSlot(ctx)
}

func (c *checker) checkReplicationRole(ctx context.Context) finding {
	var role string
	var canReplicate bool
	if err := c.pipeline.Write.QueryRow(ctx, `select quote_ident(rolname), `+provision.CanReplicateSQL+` from pg_roles where rolname = current_user`).
		Scan(&role, &canReplicate); err != nil {
		return classifyError(err)
	}
	if !canReplicate {
		return newFailure("alter role "+role+" replication", "%s lacks the REPLICATION attribute; on Amazon RDS, the role rds_replication", role)
	}
	return newSuccess("%s may replicate", role)
}

// checkReplicationConnection connects as Debezium does. Some proxies forward such a connection.
func (c *checker) checkReplicationConnection(ctx context.Context) finding {
	const poolerFix = "use the host and port of PostgreSQL itself"
	conn, err := c.pipeline.Write.Acquire(ctx)
	if err != nil {
		return classifyError(err)
	}
	defer conn.Release()
	var backendPID int64
	if err := conn.QueryRow(ctx, `select pg_backend_pid()`).Scan(&backendPID); err != nil {
		return classifyError(err)
	}
	isPooled := backendPID != int64(conn.Conn().PgConn().PID()) // a pooler reports a process id of its own

	config := c.pipeline.Write.Config().ConnConfig.Config
	config.RuntimeParams["replication"] = "database"
	replication, err := pgconn.ConnectConfig(ctx, &config)
	if err == nil {
		defer replication.Close(ctx)
		_, err = replication.Exec(ctx, "IDENTIFY_SYSTEM").ReadAll()
	}
	switch {
	case err != nil && isPooled:
		return newFailure(poolerFix, "the address is that of a connection pooler, which rejects replication: %v", err)
	case err != nil:
		return newFailure("remove the cause; Debezium needs a connection with replication=database", "%v", err)
	case isPooled:
		return newWarning(poolerFix, "the address is that of a connection pooler or proxy; migrations need a session of their own")
	}
	return newSuccess("the server accepts it")
}

func (c *checker) checkCreatePrivileges(ctx context.Context) finding {
	return c.queryFailures(ctx, "the role may create Freshet's objects", `
		select format('grant create on database %I to %I', current_database(), current_user), 'the role lacks CREATE on the database'
		where not has_database_privilege(current_database(), 'create')
		union all
		select 'create schema public', 'the schema public, which holds the outbox, does not exist' where to_regnamespace('public') is null
		union all
		select format('grant usage, create on schema public to %I', current_user), 'the role lacks USAGE or CREATE on the schema public, which holds the outbox'
		from pg_namespace where nspname = 'public' and not (has_schema_privilege(oid, 'create') and has_schema_privilege(oid, 'usage'))`)
}

// checkObjectNames finds objects that have the names of Freshet's, and that no migration by this role has created.
func (c *checker) checkObjectNames(ctx context.Context) finding {
	return c.queryFailures(ctx, "no other object has a name that Freshet uses", `
		with relations as (select format('%s.%s', nspname, relname) as name from pg_class join pg_namespace n on n.oid = relnamespace),
			state as (select 'freshet.aggregate_versions' in (table relations) as is_migrated)
		select 'rename that table, or move it to another schema', 'public.outbox exists and is not Freshet''s'
		from state where not is_migrated and 'public.outbox' in (table relations)
		union all
		select 'rename that publication', 'the publication freshet_outbox exists and is not Freshet''s'
		from state, pg_publication where not is_migrated and pubname = 'freshet_outbox'
		union all
		select format('connect as %s', nspowner::regrole), format('the schema freshet belongs to %s', nspowner::regrole)
		from pg_namespace where nspname = 'freshet' and not pg_has_role(nspowner, 'usage')`)
}

// queryFailures runs a query that returns a fix and a message for each failure.
func (c *checker) queryFailures(ctx context.Context, successMessage, query string) finding {
	var failures []finding
	var fix, message string
	rows, _ := c.pipeline.Write.Query(ctx, query)
	if _, err := pgx.ForEachRow(rows, []any{&fix, &message}, func() error {
		failures = append(failures, newFailure(fix, "%s", message))
		return nil
	}); err != nil {
		return classifyError(err)
	}
	return mergeFailures(failures, newSuccess("%s", successMessage))
}
