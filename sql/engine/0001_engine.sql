-- +goose Up
create schema if not exists freshet;

-- A generation is one build of one version of a projection. Its tables are in a schema of their own.
create table freshet.generations (
    id              integer generated always as identity primary key,
    projection      text    not null,
    version         integer not null,
    fingerprint     text    not null,
    aggregate_types text[]  not null,
    state           text    not null check (state in ('building', 'serving', 'retired')),
    schema_name     text    not null generated always as (projection || '_g' || id::text) stored,
    created_at      timestamptz not null default now(),
    job             bigint  not null, -- that builds it
    load_position   json,             -- how far it has read the write model; null until it has noted its offsets
    loaded          boolean not null default false,
    tended_at       timestamptz,      -- when a projector of its version last looked at it
    verified_at     timestamptz,
    verified_start  timestamptz,      -- when the write database had last started, at that time
    drift           bigint,
    failure         text,             -- why a projector last could not write it
    failed_at       timestamptz
);
create unique index generations_one_serving on freshet.generations (projection) where state = 'serving';

-- Where each generation goes on reading. Kafka's committed offsets are only a copy of this.
create table freshet.checkpoints (
    generation     integer references freshet.generations on delete cascade,
    aggregate_type text collate "C",
    partition      integer,
    topic_id       text   not null,
    next_offset    bigint not null default 0,
    moved_at       timestamptz not null default now(),
    marked_at      timestamptz, -- of the latest mark passed, on the write database's clock
    primary key (generation, aggregate_type, partition)
) with (fillfactor = 20);

-- Records that were read and cannot be applied yet. A gap waits for an earlier version; the rest are dead letters.
create table freshet.parked (
    id             bigint generated always as identity primary key,
    generation     integer not null references freshet.generations on delete cascade,
    identity       bytea   not null unique, -- the event's id, or a hash of an unreadable record; then the generation
    reason         text    not null check (reason in ('gap', 'unreadable', 'failed', 'conflict')),
    error          text    not null,
    aggregate_type text collate "C" not null,
    aggregate_id   text collate "C",
    event_id       uuid,
    version        bigint,
    partition      integer not null,
    kafka_offset   bigint  not null,
    key            bytea,
    value          bytea compression lz4,
    traceparent    bytea,
    parked_at      timestamptz not null default now()
);
create index parked_by_aggregate on freshet.parked (generation, aggregate_type, aggregate_id, reason, version);
create index parked_by_event on freshet.parked (event_id);

-- Work that needs a projection's own code. The command line asks for it here, and a projector does it.
create table freshet.jobs (
    id           bigint generated always as identity primary key,
    projection   text    not null,
    version      integer not null,
    kind         text    not null check (kind in ('rebuild', 'verify', 'retry', 'discard')),
    request      jsonb   not null,
    state        text    not null default 'queued' check (state in ('queued', 'running', 'done', 'failed')),
    attempt      integer not null default 0,
    progress     jsonb   not null default '{}',
    result       json    not null default '{}',
    error        text    not null default '',
    requested_at timestamptz not null default now(),
    renewed_at   timestamptz not null default now()
);
create unique index jobs_one_rebuild on freshet.jobs (projection, version) where kind = 'rebuild' and state in ('queued', 'running');
create unique index jobs_one_running on freshet.jobs (projection, version, kind) where state = 'running';

-- Which monitor audits, and what it last found. A lease and not an advisory lock, which PgBouncer would lose.
create table freshet.audit (
    singleton  boolean primary key default true check (singleton),
    auditor    uuid not null,
    renewed_at timestamptz not null,
    findings   json
) with (fillfactor = 20);

-- Ends a transaction whose writer was mistaken, before the commit that it has already sent.
-- +goose StatementBegin
create or replace function freshet.raise_changed(what text) returns void language plpgsql as $$
begin
    raise serialization_failure using message = what || ' is not as this projector left it; it will read again and go on';
end $$;
-- +goose StatementEnd
