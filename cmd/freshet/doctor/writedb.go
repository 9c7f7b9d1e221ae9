package doctor

import (
	"context"

	"freshet.test/freshet/internal/grants"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/sql"
)

func (c *checker) checkWriteDB(ctx context.Context) {
	const stage = monitor.WriteDB
	if !c.checkDatabase(ctx, stage, c.pipeline.Write) {
		return
	}
	c.runCheck(ctx, stage, "wal-level", c.checkWALLevel)
	c.runCheck(ctx, stage, "fsync", c.checkFsync)
	c.runCheck(ctx, stage, "slot", c.checkSlot)
	c.runCheck(ctx, stage, "wal-limit", c.checkWALLimit)
	if !c.runCheck(ctx, stage, "migrations", func(ctx context.Context) finding { return checkMigrations(ctx, c.pipeline.Write, sql.Outbox) }) {
		return
	}
	c.runCheck(ctx, stage, "aggregate-types", c.checkAggregateTypes)
	c.runCheck(ctx, stage, "publication", c.checkPublication)
	c.runCheck(ctx, stage, "connector-role", c.checkConnectorRole)
	c.runCheck(ctx, stage, "slot-healing", c.checkSlotFunctionOwner)
	c.runCheck(ctx, stage, "grants", func(ctx context.Context) finding { return c.checkServiceGrants(ctx, c.pipeline.Write, grants.Outbox) })
}

func (c *checker) checkWALLevel(ctx context.Context) finding {
	var level string
	if err := c.pipeline.Write.QueryRow(ctx, `select current_setting('wal_level')`).Scan(&level); err != nil {
		return classifyError(err)
	}
	if level != "logical" {
		return newFailure("set wal_level = logical, and restart PostgreSQL", "wal_level is %s", level)
	}
	return newSuccess("logical")
}

// checkFsync checks the only durability setting that a transaction cannot override.
func (c *checker) checkFsync(ctx context.Context) finding {
	var isFsyncOn bool
	if err := c.pipeline.Write.QueryRow(ctx, `select current_setting('fsync')::boolean`).Scan(&isFsyncOn); err != nil {
		return classifyError(err)
	}
	if !isFsyncOn {
		return newFailure("alter system set fsync = on; select pg_reload_conf()", "fsync is off, so a crash of the machine loses acknowledged commands")
	}
	return newSuccess("commits are flushed to disk")
}

func (c *checker) checkSlot(ctx context.Context) finding {
	name := c.pipeline.Name.Slot()
	var freeSlotCount, freeSenderCount int
	var isInOtherDatabase bool
	slot, err := writedb.DescribeSlot(ctx, c.pipeline.Write, name)
	if err == nil {
		err = c.pipeline.Write.QueryRow(ctx, `
			select current_setting('max_replication_slots')::int - (select count(*) from pg_replication_slots),
				current_setting('max_wal_senders')::int - (select count(*) from pg_stat_replication),
				exists (select from pg_replication_slots where slot_name = $1 and database is distinct from current_database())`,
			name).Scan(&freeSlotCount, &freeSenderCount, &isInOtherDatabase)
	}
	switch {
	case err != nil:
		return classifyError(err)
	case isInOtherDatabase:
		return newFailure("give this deployment a FRESHET_NAME of its own", "the slot %s belongs to another database", name)
	}
	var failures []finding
	if slot == nil && freeSlotCount < 1 {
		failures = append(failures, newFailure("drop a slot that is not used, or raise max_replication_slots and restart PostgreSQL",
			"max_replication_slots leaves no capacity for the slot %s", name))
	}
	if (slot == nil || !slot.Active) && freeSenderCount < 1 {
		failures = append(failures, newFailure("raise max_wal_senders, and restart PostgreSQL", "no WAL sender is free for the connector"))
	}
	if slot == nil {
		return mergeFailures(failures, newSuccess("max_replication_slots leaves capacity for %s, which the connector creates", name))
	}
	if slot.Lost {
		failures = append(failures, newFailure("freshet connector reset", "PostgreSQL has invalidated the slot %s", name))
	}
	return mergeFailures(failures, newSuccess("%s exists", name))
}

func (c *checker) checkWALLimit(ctx context.Context) finding {
	var limit string
	if err := c.pipeline.Write.QueryRow(ctx, `select current_setting('max_slot_wal_keep_size')`).Scan(&limit); err != nil {
		return classifyError(err)
	}
	if limit == "-1" {
		return newWarning("set max_slot_wal_keep_size; Freshet recovers from a lost slot automatically", "a stopped connector holds WAL until a monitor drops its slot, or else the disk is full")
	}
	return newSuccess("a slot holds at most %s", limit)
}

func (c *checker) checkAggregateTypes(ctx context.Context) finding {
	var err error
	if c.aggregateTypes, err = writedb.ListAggregateTypes(ctx, c.pipeline.Write); err != nil {
		return classifyError(err)
	}
	if len(c.aggregateTypes) == 0 {
		return newFailure("freshet migrate --aggregate TYPE", "none is registered, so the outbox rejects every event")
	}
	return newSuccess("%d registered", len(c.aggregateTypes))
}

func (c *checker) checkPublication(ctx context.Context) finding {
	defects, err := writedb.FindPublicationDefects(ctx, c.pipeline.Write)
	var publishesChanges bool
	if err == nil && len(defects) == 0 {
		err = c.pipeline.Write.QueryRow(ctx, `select pubupdate or pubdelete from pg_publication where pubname = 'freshet_outbox'`).Scan(&publishesChanges)
	}
	switch {
	case err != nil:
		return classifyError(err)
	case len(defects) > 0:
		return newFailure(defects[0].RepairSQL, "%s", defects[0].Description)
	case publishesChanges:
		return newWarning("alter publication freshet_outbox set (publish = 'insert')", "freshet_outbox also publishes updates or deletes, so Debezium reads every prune")
	}
	return newSuccess("freshet_outbox publishes the outbox's inserts")
}
