-- +goose Up
alter table freshet.generations
    add source_id          text not null default '', -- of the write database that it was built from; empty if unknown
    add deployment         text not null default '', -- FRESHET_NAME, which selects the roles that it is granted to
    add foreign_source_id  text not null default '', -- of the latest record that it skipped as another database's
    add foreign_seen_at    timestamptz,
    add not_compared       bigint, -- number of aggregates that the last verification could not compare
    add snapshot_error     text,   -- why a Snapshot query of this version fails; null while all succeed
    add snapshot_failed_at timestamptz,
    add source_storage_id  text,   -- changes when the write database is restored into a running server
    -- The PostgreSQL type of each Snapshot's id column, by aggregate type, for a projector that starts while the write
    -- database is down.
    add id_types           jsonb;

alter table freshet.audit add column failure json; -- why findings is null

-- The lease of the projector that audits while no monitor does. A monitor never waits for it.
create table freshet.projector_audit (like freshet.audit including all) with (fillfactor = 20);

-- What `freshet dlq discard` has discarded, so that a redelivery does not park it again.
create table freshet.discarded (
    projection   text,
    -- unreadable: the unreadable records with this event id or, lacking one, this identity in freshet.parked
    -- event:      the readable records with this event id, whose aggregate was reloaded
    -- outbox_row: both, and the outbox row may be pruned, since the write model has no such event
    kind         text check (kind in ('unreadable', 'event', 'outbox_row')),
    id           uuid,
    discarded_at timestamptz not null default now(),
    primary key (projection, kind, id)
);

-- An operator has cancelled the job or abandoned its version, so its failure raises no alert.
alter table freshet.jobs add dismissed boolean not null default false;
update freshet.jobs set dismissed = true where state = 'failed' and error = 'its generation was dropped';
-- Finds the job that resolves a failure, however many failures there are.
create index jobs_done on freshet.jobs (projection, renewed_at) where state = 'done';

-- The aggregates in which a generation's last verification found a difference. It holds no values.
create table freshet.drifted_aggregates (
    generation     integer references freshet.generations on delete cascade,
    aggregate_type text collate "C",
    aggregate_id   text collate "C",
    primary key (generation, aggregate_type, aggregate_id)
);
insert into freshet.drifted_aggregates
select distinct g.id, split_part(object, ' ', 1), substr(object, strpos(object, ' ') + 1)
from freshet.generations g,
    lateral (select result from freshet.jobs where kind = 'verify' and state = 'done' and result->>'generation' = g.schema_name
             order by id desc limit 1) as latest,
    json_to_recordset(latest.result->'differences') as difference (object text)
where g.drift > 0 and object is not null;

-- States with events that the write database lost in a failover or a restore, saved before a repair or a rebuild
-- replaced them. They may be the only copy, so they outlive their generation and only an operator deletes them.
create table freshet.reverted_states (
    id                 bigint generated always as identity primary key,
    projection         text        not null,
    projection_version integer     not null,
    aggregate_type     text collate "C" not null,
    aggregate_id       text collate "C" not null,
    version            bigint      not null,
    occurred_at        timestamptz not null,
    state              bytea compression lz4,
    parked_events      bytea[] compression lz4 not null,
    saved_at           timestamptz not null default now(),
    unique (projection, aggregate_type, aggregate_id, version, occurred_at)
);
