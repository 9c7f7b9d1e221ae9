-- The engine's further tables in a generation of a SQL projection.

create table "$engine_state" (
    singleton   boolean primary key default true check (singleton),
    -- The mirrors have every transaction that had ended in this snapshot of the write database. The backfill sets it,
    -- and the audit advances it.
    horizon     pg_snapshot,
    horizon_at  timestamptz,
    -- The audit has found a change that triggers do not see, so a transaction in the inbox may be incomplete.
    is_held     boolean not null default false,
    -- While a view fails, all views keep their last good state, and only the mirrors advance.
    failed_view text,
    view_error  text,
    failed_at   timestamptz
) with (fillfactor = 20);
insert into "$engine_state" default values;

-- The applied transactions that the horizon does not include.
create table "$engine_inbox" (
    transaction_id xid8,
    started_at     timestamptz,
    record_count   bigint  not null,
    is_visible     boolean not null default true, -- false if it was applied while a view failed
    primary key (transaction_id, started_at)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, vacuum_truncate = false);

-- The transactions that are too large for one batch, or incomplete, or follow such a one. Transaction 0 is a correction.
create table "$engine_pending" (
    transaction_id xid8,
    started_at     timestamptz,
    record_count   bigint  not null,
    expected_count bigint,           -- null until an END marker or a manifest gives it
    needs_manifest boolean not null, -- it may be applied only together with all that had committed at some time
    primary key (transaction_id, started_at)
);

create table "$engine_pending_records" (
    transaction_id xid8,
    started_at     timestamptz,
    record_id      bigint,
    value          bytea compression lz4 not null,
    primary key (transaction_id, started_at, record_id)
);

-- Each row is a snapshot in which the sources had these fingerprints, and equaled the mirrors once its correction is applied.
create table "$engine_corrections" (
    number       bigint primary key,
    snapshot     pg_snapshot not null,
    fingerprints text[]  not null,
    is_applied   boolean not null
);
