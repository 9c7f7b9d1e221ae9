-- +goose Up
-- The one implementation of appending, behind freshet.append_event and package outbox. It takes the distinct aggregates in key order,
-- which is the lock order, and then the events. It returns the stamp of each aggregate's last event.
-- +goose StatementBegin
create function freshet.append_events(
    counter_types text[], counter_ids text[], event_counts integer[],
    event_ids uuid[], aggregate_types text[], aggregate_ids text[], event_types text[], schema_versions integer[], event_data text[], traceparents text[],
    aggregate_indexes integer[], later_event_counts integer[],
    out versions bigint[], out times timestamptz[]
) language plpgsql as $$
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    -- Each event finds its aggregate's version by an index into two arrays. A join would depend on the caller's planner settings.
    -- In a select list, unnest does not first copy its array to a tuple store.
    with counted as (
        insert into freshet.aggregate_versions as v (aggregatetype, aggregateid, version, occurred_at)
        select type, id, event_count, clock_timestamp() + (event_count - 1) * interval '1 microsecond'
        from (select unnest(counter_types), unnest(counter_ids), unnest(event_counts)) as a (type, id, event_count)
        on conflict (aggregatetype, aggregateid) do update set
            version = v.version + excluded.version,
            occurred_at = greatest(clock_timestamp(), v.occurred_at + interval '1 microsecond') + (excluded.version - 1) * interval '1 microsecond'
        returning aggregatetype, aggregateid, version, occurred_at
    ), last as (
        select array_agg(version) as last_versions, array_agg(occurred_at) as last_times
        from (select * from counted order by convert_to(aggregatetype, 'UTF8'), convert_to(aggregateid, 'UTF8')) as sorted
    ), appended as (
        insert into public.outbox (id, aggregatetype, aggregateid, type, payload, version, occurred_at, traceparent)
        select id, aggregatetype, aggregateid, type, freshet.envelope(id, aggregateid, version, occurred_at, type, schema_version, data),
            version, occurred_at, nullif(traceparent, '')
        from (
            select e.*, (select last_versions from last)[aggregate_index] - later_event_count as version,
                (select last_times from last)[aggregate_index] - later_event_count * interval '1 microsecond' as occurred_at
            from (select unnest(event_ids), unnest(aggregate_types), unnest(aggregate_ids), unnest(event_types), unnest(schema_versions),
                    unnest(event_data), unnest(traceparents), unnest(aggregate_indexes), unnest(later_event_counts))
                as e (id, aggregatetype, aggregateid, type, schema_version, data, traceparent, aggregate_index, later_event_count)
            offset 0
        ) as stamped
    )
    select last_versions, last_times into versions, times from last;
end $$;
-- +goose StatementEnd

-- outbox.Append for any language. It returns the event's consistency token. Null data is JSON's null.
-- +goose StatementBegin
create function freshet.append_event(
    aggregate_type text, aggregate_id text, event_type text, data jsonb, schema_version integer default 1, traceparent text default null
) returns text language plpgsql as $$
declare
    data_text text := coalesce(data::text, 'null');
    problem text := case
        when not exists (select from freshet.aggregate_types where name = aggregate_type and name <> 'freshet_rows')
            then format('aggregate_type %L is not registered: run freshet migrate --aggregate TYPE', left(aggregate_type, 100))
        when coalesce(octet_length(convert_to(aggregate_id, 'UTF8')), 0) not between 1 and 512 then 'aggregate_id must have 1 to 512 bytes'
        when coalesce(octet_length(convert_to(event_type, 'UTF8')), 0) not between 1 and 128 then 'event_type must have 1 to 128 bytes'
        when starts_with(event_type, 'freshet.') then 'event types that start with "freshet." are reserved'
        when coalesce(schema_version, 0) < 1 then 'schema_version must be 1 or more'
        when traceparent !~ '^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$' then 'traceparent must be null or a W3C traceparent header'
        when octet_length(convert_to(data_text, 'UTF8')) > 995000 then 'data must have at most 995000 bytes as JSON'
    end;
    -- A UUIDv7, which PostgreSQL generates only from version 18: the inbox is pruned in the order of the ids.
    event_id uuid := encode(set_bit(set_bit(overlay(uuid_send(gen_random_uuid())
        placing substr(int8send((extract(epoch from clock_timestamp()) * 1000)::bigint), 3) from 1), 52, 1), 53, 1), 'hex');
    appended record;
begin
    if problem is not null then
        raise invalid_parameter_value using message = problem;
    end if;
    appended := freshet.append_events(array[aggregate_type], array[aggregate_id], '{1}', array[event_id], array[aggregate_type], array[aggregate_id],
        array[event_type], array[schema_version], array[data_text], array[traceparent], '{1}', '{0}');
    return freshet.format_token(aggregate_type, aggregate_id, appended.versions[1], appended.times[1]);
end $$;
-- +goose StatementEnd
