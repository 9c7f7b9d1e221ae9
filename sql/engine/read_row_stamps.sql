-- read_stamps.sql for a SQL projection, whose aggregates are transactions. GENERATION is replaced by the serving generation's schema.
-- A token has its transaction's start time, so it does not pass on an earlier transaction of the same id.
create or replace function PROJECTION.read_stamps(given_type text, given_ids text[])
returns table (aggregate_id text, version bigint, occurred_at timestamptz)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $function$
begin
    return query select id, 1::bigint, included_until from (
        select id, greatest(
            case when pg_visible_in_snapshot(number, horizon) then horizon_at end,
            (select max(started_at) from GENERATION."$engine_inbox" where transaction_id = number and (is_visible or failed_at is null) and not is_held))
        from GENERATION."$engine_state", GENERATION.freshness, unnest(given_ids) as id,
            lateral (select case when id ~ '^[1-9][0-9]{0,18}$' then id::xid8 end) as parsed (number)
    ) as stamps (id, included_until) where included_until is not null;
end $function$;
grant execute on function PROJECTION.read_stamps to public;
