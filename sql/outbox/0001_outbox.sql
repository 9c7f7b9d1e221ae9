-- +goose Up
create schema if not exists freshet;

create table freshet.aggregate_types (
    name       text primary key check (name ~ '^[a-z][a-z0-9_]{0,39}$'),
    partitions integer not null check (partitions > 0)
);

-- The last event of each aggregate, so that a user's tables need no version column.
create table freshet.aggregate_versions (
    aggregatetype text collate "C",
    aggregateid   text collate "C",
    version       bigint      not null,
    occurred_at   timestamptz not null,
    primary key (aggregatetype, aggregateid)
) with (fillfactor = 90);
-- It is only read by key, so statistics from a large sample would be work for nothing.
alter table freshet.aggregate_versions alter aggregatetype set statistics 1, alter aggregateid set statistics 1,
    alter version set statistics 0, alter occurred_at set statistics 0;

-- One row that Kafka cannot take stops the connector for good, so the constraints refuse it before its commit.
create table public.outbox (
    id              uuid not null,
    aggregatetype   text not null constraint outbox_aggregatetype_registered check (false),
    aggregateid     text not null constraint outbox_aggregateid_size check (octet_length(aggregateid) between 1 and 512),
    type            text not null,
    payload         text compression lz4 not null constraint outbox_payload_size check (octet_length(payload) <= 1000000),
    version         bigint,
    occurred_at     timestamptz not null default clock_timestamp(),
    traceparent     text constraint outbox_traceparent_size check (octet_length(traceparent) <= 55),
    kafka_partition integer,
    constraint outbox_partition_on_marks_only check (kafka_partition is null or type = 'freshet.Mark'),
    primary key (occurred_at, id)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, vacuum_truncate = false,
    autovacuum_analyze_threshold = 10000000); -- its rows are gone before their statistics could be used

-- The number of the latest prune. A read model that has not seen it may lack events that the outbox no longer has.
create table freshet.prunes (
    singleton boolean primary key default true check (singleton),
    number    bigint not null
);
insert into freshet.prunes (number) values (0);

-- Debezium parses every column that it is sent, and the payload has the version and the time already.
create publication freshet_outbox
    for table public.outbox (id, aggregatetype, aggregateid, type, payload, traceparent, kafka_partition) with (publish = 'insert');

-- Call this once the type's topic exists. It keeps a check constraint, since a foreign key would have every command
-- lock the same row. Every Append queues behind the change of that constraint, so it waits only briefly for its turn:
-- just long enough for PostgreSQL to cancel an autovacuum that is in the way.
-- +goose StatementBegin
create function freshet.register_aggregate_type(type_name text, type_partitions integer) returns void
language plpgsql set lock_timeout = '2s' as $$
begin
    lock table freshet.aggregate_types in share row exclusive mode;
    update freshet.aggregate_types set partitions = type_partitions where name = type_name;
    if not found then
        insert into freshet.aggregate_types values (type_name, type_partitions);
        alter table public.outbox drop constraint outbox_aggregatetype_registered;
        execute format(
            'alter table public.outbox add constraint outbox_aggregatetype_registered check (aggregatetype in (%s)) not valid',
            (select string_agg(quote_literal(name), ', ') from freshet.aggregate_types));
    end if;
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.envelope(
    event_id uuid, aggregate_id text, version bigint, occurred_at timestamptz, type text, schema_version integer, data text
) returns text
language sql stable parallel safe
return concat(
    '{"eventId":"', event_id, '","aggregateId":', to_json(aggregate_id), ',"version":', version,
    ',"occurredAt":', rtrim(to_json(occurred_at at time zone 'UTC')::text, '"'), 'Z","type":', to_json(type),
    ',"schemaVersion":', schema_version, ',"data":', data, '}');
-- +goose StatementEnd

-- Debezium's heartbeat query: one mark for every partition. The inserts travel although no reader ever sees the rows.
-- +goose StatementBegin
create function freshet.mark() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    marked_at timestamptz := clock_timestamp();
begin
    insert into public.outbox (id, aggregatetype, aggregateid, type, payload, occurred_at, kafka_partition)
    select id, name, 'freshet.Mark', 'freshet.Mark',
           freshet.envelope(id, 'freshet.Mark', 1, marked_at, 'freshet.Mark', 1, '{}'), marked_at, partition
    from (select gen_random_uuid() as id, name, partition
          from freshet.aggregate_types, generate_series(0, partitions - 1) as partition) as marks;
    delete from public.outbox where occurred_at = marked_at and type = 'freshet.Mark';
end $$;
-- +goose StatementEnd

-- Lets the monitor drop an invalidated slot, and no other, without the right to replicate.
-- +goose StatementBegin
create function freshet.drop_lost_slot(slot text) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select pg_drop_replication_slot(slot_name) from pg_replication_slots
    where slot_name = slot and database = current_database() and wal_status = 'lost'
$$;
-- +goose StatementEnd

revoke execute on function freshet.mark(), freshet.drop_lost_slot(text), freshet.register_aggregate_type(text, integer) from public;
