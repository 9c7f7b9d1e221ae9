-- Lets a reader check a consistency token without the privilege to list aggregates. PROJECTION is replaced by the projection's schema.
create or replace function PROJECTION.read_stamps(given_type text, given_ids text[])
returns table (aggregate_id text, version bigint, occurred_at timestamptz)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $function$
begin
    return query select a.aggregate_id, a.version, a.occurred_at from unnest(given_ids) as given (id), lateral (
        select * from PROJECTION.aggregate_states s where s.aggregate_type = given_type and s.aggregate_id = given.id collate "C" offset 0) as a;
end $function$;
grant execute on function PROJECTION.read_stamps to public;
