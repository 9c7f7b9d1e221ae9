-- +goose Up
-- source_id distinguishes this database's events and read models from another deployment's. name is FRESHET_NAME.
create table freshet.deployment (
    singleton boolean primary key default true check (singleton),
    source_id text not null,
    name      text not null default ''
);
insert into freshet.deployment (source_id) values (left(md5(gen_random_uuid()::text), 16));

-- The source id is a constant in the function, since a lookup would keep PostgreSQL from inlining it.
-- +goose StatementBegin
do $do$ begin
    execute replace($function$
        create or replace function freshet.envelope(
            event_id uuid, aggregate_id text, version bigint, occurred_at timestamptz, type text, schema_version integer, data text
        ) returns text
        language sql stable parallel safe
        return concat(
            '{"eventId":"', event_id, '","aggregateId":', to_json(aggregate_id), ',"version":', version,
            ',"occurredAt":', rtrim(to_json(occurred_at at time zone 'UTC')::text, '"'), 'Z","type":', to_json(type),
            ',"schemaVersion":', schema_version, ',"sourceId":"SOURCE_ID","data":', data, '}')
    $function$, 'SOURCE_ID', (select source_id from freshet.deployment));
end $do$;
-- +goose StatementEnd

-- Lets the monitor drop the connector's slot, and no other, without REPLICATION. It first terminates the
-- slot's WAL sender if the function's owner may; otherwise the drop fails while the slot is active.
-- +goose StatementBegin
create or replace function freshet.drop_connector_slot(slot text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    wal_sender_pid integer;
begin
    select active_pid into wal_sender_pid from pg_replication_slots
    where slot_name = slot and slot ~ '(^|_)freshet_outbox$' and database = current_database();
    if not found then
        return;
    end if;
    begin
        perform pg_terminate_backend(wal_sender_pid, 1000);
    exception when insufficient_privilege then
        null;
    end;
    perform pg_drop_replication_slot(slot);
end $$;
-- +goose StatementEnd

revoke execute on function freshet.drop_connector_slot(text) from public;

alter table freshet.prunes
    add column removed_at          timestamptz, -- when rows last left the outbox other than by a prune
    add column trigger_fingerprint text;        -- of the outbox's triggers as installed; null until they are

-- Makes every existing generation incomplete, so that projectors rebuild it from the write model. No prune in progress can reach
-- the increment of 2^32, and the clock keeps the number above those from before a restore of this database.
-- +goose StatementBegin
create function freshet.record_removal() returns void language sql as $$
    update freshet.prunes
    set number = greatest(number + (1::bigint << 32), (extract(epoch from clock_timestamp()) * 1e6)::bigint), removed_at = clock_timestamp()
$$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.detect_removal() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set row_security = off set enable_seqscan = off set jit = off as $$
begin
    if tg_op = 'TRUNCATE' then
        -- At a higher isolation level the snapshot may lack rows that the statement removes.
        if current_setting('transaction_isolation') <> 'read committed' or exists (select from public.outbox) then
            perform freshet.record_removal();
        end if;
    elsif not exists (select from old_rows where type <> 'freshet.Mark') then
        null;
    elsif exists (select from freshet.prunes where xmin = pg_current_xact_id()::xid) then
        null; -- a prune stores its number in the same transaction
    elsif exists (
        -- A resend, and an update of columns that the audit does not read, leave the row in place.
        select from old_rows as removed where not exists (
            select from public.outbox as kept
            where kept.occurred_at = removed.occurred_at and kept.id = removed.id
                and (kept.aggregatetype, kept.aggregateid, kept.type, kept.version)
                    is not distinct from (removed.aggregatetype, removed.aggregateid, removed.type, removed.version))
    ) then
        perform freshet.record_removal();
    end if;
    return null;
end $$;
-- +goose StatementEnd

-- Changes whenever one of the triggers is dropped, disabled or enabled, or the outbox is created again.
-- +goose StatementBegin
create function freshet.get_trigger_fingerprint() returns text language plpgsql as $$
begin
    return (select coalesce(string_agg(concat_ws(':', oid, xmin, tgenabled), ' ' order by tgname), '')
            from pg_trigger where tgrelid = 'public.outbox'::regclass and tgfoid = 'freshet.detect_removal'::regproc);
end $$;
-- +goose StatementEnd

-- The audit calls this with each page that it reads. Rows may have been removed while the triggers were not as installed.
-- Every Append queues behind a wait for the lock, hence the short timeout.
-- +goose StatementBegin
create function freshet.install_outbox_triggers() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set row_security = off set lock_timeout = '100ms' as $$
declare
    installed_fingerprint text := (select trigger_fingerprint from freshet.prunes where singleton = true);
begin
    if installed_fingerprint = freshet.get_trigger_fingerprint() then
        return;
    end if;
    create or replace trigger freshet_detect_delete after delete on public.outbox
        referencing old table as old_rows for each statement execute function freshet.detect_removal();
    create or replace trigger freshet_detect_update after update on public.outbox
        referencing old table as old_rows for each statement execute function freshet.detect_removal();
    create or replace trigger freshet_detect_truncate before truncate on public.outbox
        for each statement execute function freshet.detect_removal();
    alter table public.outbox enable always trigger freshet_detect_delete, enable always trigger freshet_detect_update,
        enable always trigger freshet_detect_truncate;
    update freshet.prunes set trigger_fingerprint = freshet.get_trigger_fingerprint();
    if installed_fingerprint is not null then
        perform freshet.record_removal();
    end if;
end $$;
-- +goose StatementEnd

revoke execute on function freshet.record_removal(), freshet.detect_removal(), freshet.install_outbox_triggers() from public;

-- +goose StatementBegin
do $$
begin
    perform freshet.install_outbox_triggers();
exception when lock_not_available then
    null; -- a long transaction is writing the outbox; the audit installs the triggers once it has ended
end $$;
-- +goose StatementEnd
