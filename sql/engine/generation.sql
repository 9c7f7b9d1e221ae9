-- The last event applied to each aggregate, and the state that the projection folded up to it.
create table aggregate_states (
    aggregate_type text collate "C",
    aggregate_id   text collate "C",
    version        bigint      not null,
    occurred_at    timestamptz not null,
    state          bytea compression lz4,
    primary key (aggregate_type, aggregate_id)
) with (fillfactor = 85);

create table inbox_messages (
    event_id   uuid primary key,
    applied_at timestamptz not null default now()
);

-- Both tables are read only by key, so the planner needs no statistics from a large sample.
alter table aggregate_states alter aggregate_type set statistics 1, alter aggregate_id set statistics 1,
    alter version set statistics 0, alter occurred_at set statistics 0, alter state set statistics 0;
alter table inbox_messages alter event_id set statistics 1, alter applied_at set statistics 0;

-- One row, which the audit updates. It is in this schema so that a truncation, a restore or a cutover includes it.
create table freshness (
    singleton       boolean primary key default true check (singleton),
    aggregate_types text[] not null,
    prune_number    bigint,
    -- The tables hold every event that committed before then, on this database's clock.
    fresh_as_of     timestamptz not null default 'epoch',
    -- The same for any one aggregate that is not in held, which lists those with parked events as TYPE/ID.
    others_as_of    timestamptz not null default 'epoch',
    held            text[] not null default '{}',
    held_back       bigint not null default 0
) with (fillfactor = 20);
