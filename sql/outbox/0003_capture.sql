-- +goose Up
-- The outbox of SQL projections. It has no index and no constraint, since every write to a captured table inserts here.
create table freshet.captured_rows (
    transaction_id xid8        default pg_current_xact_id(),
    started_at     timestamptz default now(),
    occurred_at    timestamptz default clock_timestamp(),
    route          text        default 'freshet_rows',
    payload        text compression lz4,
    -- leaf_id is set only if the source includes descendants: see freshet.written_leaves.
    source_id      text,
    leaf_id        oid
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, vacuum_truncate = false,
    autovacuum_analyze_threshold = 10000000); -- its rows are gone before their statistics could be used

-- +goose StatementBegin
do $$
begin
    -- "freshet migrate" repairs a publication that is missing.
    if exists (select from pg_publication where pubname = 'freshet_outbox' and not puballtables and pg_has_role(pubowner, 'usage')) then
        alter publication freshet_outbox add table freshet.captured_rows (route, payload);
    end if;
end $$;
-- +goose StatementEnd

create table freshet.sql_projections (
    name        text,
    version     integer,
    fingerprint text  not null,
    file_path   text  not null,
    file_text   text  not null,
    program     json  not null,
    -- The part of program that capture reads: its sources and dependencies, each with its description at installation.
    inputs      jsonb not null,
    primary key (name, version)
);

-- The leaves whose records have been pruned. A partition that is created, written and dropped between two audit rounds
-- leaves no trace in the catalog, so fingerprints include the leaves that have had records.
create table freshet.written_leaves (
    source_id text,
    leaf_id   oid,
    primary key (source_id, leaf_id)
);

-- Counts the records with the body "!", which stand for changes without images. Fingerprints include each source's sum.
-- Writers only insert, so that none waits for another, and a prune merges the rows.
create table freshet.omitted_changes (
    source_id    text   not null,
    record_count bigint not null
);

-- +goose StatementBegin
create function freshet.detect_captured_row_removal() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set row_security = off set jit = off as $$
begin
    if tg_op = 'TRUNCATE' then
        -- At a higher isolation level the snapshot may lack rows that the statement removes.
        if current_setting('transaction_isolation') <> 'read committed' or exists (select from freshet.captured_rows) then
            perform freshet.record_removal();
        end if;
    elsif tg_op = 'DELETE' and exists (select from freshet.prunes where xmin = pg_current_xact_id()::xid) then
        -- A prune or a resend has updated freshet.prunes in this transaction.
        insert into freshet.written_leaves select distinct source_id, leaf_id from old_rows where leaf_id is not null on conflict do nothing;
        with merged as (
            delete from freshet.omitted_changes
            where source_id in (select source_id from freshet.omitted_changes group by source_id having count(*) > 1) returning *)
        insert into freshet.omitted_changes select source_id, sum(record_count) from merged group by source_id;
    elsif exists (select from old_rows) then
        perform freshet.record_removal();
    end if;
    return null;
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.install_captured_row_triggers() returns void language plpgsql as $$
begin
    create or replace trigger freshet_detect_delete after delete on freshet.captured_rows
        referencing old table as old_rows for each statement execute function freshet.detect_captured_row_removal();
    create or replace trigger freshet_detect_update after update on freshet.captured_rows
        referencing old table as old_rows for each statement execute function freshet.detect_captured_row_removal();
    create or replace trigger freshet_detect_truncate before truncate on freshet.captured_rows
        for each statement execute function freshet.detect_captured_row_removal();
    alter table freshet.captured_rows enable always trigger freshet_detect_delete, enable always trigger freshet_detect_update,
        enable always trigger freshet_detect_truncate;
end $$;
-- +goose StatementEnd
select freshet.install_captured_row_triggers();

-- Format 2 of event.Token.
create function freshet.format_token(aggregate_type text, aggregate_id text, version bigint, occurred_at timestamptz) returns text language sql stable
return (select '2.' || translate(encode(fields || substr(sha256(fields), 1, 6), 'base64'), E'+/=\n', '-_') from (select
    convert_to(aggregate_type, 'UTF8') || decode('00', 'hex') || convert_to(aggregate_id, 'UTF8') || decode('00', 'hex')
    || int8send(version) || int8send((extract(epoch from occurred_at) * 1000000)::bigint)) as encoded (fields));

-- Returns the consistency token of the current transaction. A read-only transaction has the id 0.
-- +goose StatementBegin
create function freshet.get_token() returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    -- A transaction may become read-only after it has written.
    transaction_id text := case when current_setting('transaction_read_only')::boolean
        then coalesce(pg_current_xact_id_if_assigned()::text, '0') else pg_current_xact_id()::text end;
begin
    return freshet.format_token('freshet_rows', transaction_id, 1, now());
end $$;
-- +goose StatementEnd

-- Writing records. These functions run inside the writers' statements, as the owner of this schema.

-- The WAL position is the record id. A sequence would change the writer's lastval().
create function freshet.format_payload(header text, body text) returns text language sql
return concat(pg_current_xact_id(), ' ', encode(timestamptz_send(now()), 'hex'), ' ', pg_current_wal_insert_lsn() - '0/0', ' ' || header || E'\n', body);

create function freshet.format_images(old_image text, new_image text) returns text language sql immutable
return coalesce('-' || old_image, '') || coalesce('+' || new_image, '');

-- A statement trigger also sees the rows of inheritance children. This is declared immutable so that it runs only when the trigger's
-- query is planned, which a new child causes. A recent xmax means that the snapshot may predate that child.
-- +goose StatementBegin
create function freshet.may_have_children(schema_name name, table_name name) returns boolean
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select not exists (
        select from pg_class c join pg_namespace n on n.oid = relnamespace
        where nspname = schema_name and relname = table_name and not relhassubclass and age(c.xmax) > age(pg_snapshot_xmin(pg_current_snapshot())::xid))
$$;
-- +goose StatementEnd

-- Inserts body as one record, or as fragments if the payload would exceed 900,000 bytes of UTF-8.
-- +goose StatementBegin
create function freshet.write_body(header text, body text, source_id text, leaf_id oid) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    fragment_size integer := 899800 - octet_length(convert_to(header, 'UTF8'));
    group_id numeric := pg_current_wal_insert_lsn() - '0/0';
    encoded bytea;
    fragment_count integer;
    start_offset integer := 0;
    end_offset integer;
begin
    begin
        encoded := convert_to(body, 'UTF8');
    exception when others then
        encoded := '!';
    end;
    if encoded = '!' then
        insert into freshet.omitted_changes values (source_id, 1);
    end if;
    fragment_count := (length(encoded) - 1) / fragment_size + 1;
    for fragment_index in 0 .. fragment_count - 1 loop
        end_offset := least((fragment_index + 1) * fragment_size, length(encoded));
        while end_offset < length(encoded) and get_byte(encoded, end_offset) & 192 = 128 loop
            end_offset := end_offset - 1; -- to the first byte of the character
        end loop;
        insert into freshet.captured_rows (payload, source_id, leaf_id) values (
            freshet.format_payload(header, concat(
                case when fragment_count > 1 then format('~%s %s %s ', group_id, fragment_index, fragment_count) end,
                convert_from(substr(encoded, start_offset + 1, end_offset - start_offset), 'UTF8'))),
            source_id, leaf_id);
        start_offset := end_offset;
    end loop;
end $$;
-- +goose StatementEnd

-- Packs a statement's images into records, and closes the cursors, either of which may be null. It omits an old and a new image
-- that are equal, which is correct whether or not they belong to the same row.
-- +goose StatementBegin
create function freshet.write_images(header text, source_id text, old_cursor refcursor, new_cursor refcursor) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    old_image text;
    new_image text;
    images text[];
    byte_count bigint;
    body text;
    is_exhausted boolean := false;
begin
    while not is_exhausted loop
        -- The insert is outside this block, so that the subtransaction gets no transaction id.
        begin
            images := '{}';
            byte_count := 0;
            while byte_count < 250000 loop
                if old_cursor is not null then
                    fetch old_cursor into old_image;
                end if;
                if new_cursor is not null then
                    fetch new_cursor into new_image;
                end if;
                is_exhausted := old_image is null and new_image is null;
                exit when is_exhausted;
                continue when old_image = new_image;
                body := freshet.format_images(old_image, new_image);
                images := array_append(images, body);
                byte_count := byte_count + octet_length(body);
            end loop;
            body := array_to_string(images, '');
        exception when others then
            body := '!';
            is_exhausted := true;
        end;
        if body <> '' then
            perform freshet.write_body(header, body, source_id, null);
        end if;
    end loop;
    if old_cursor is not null then
        close old_cursor;
    end if;
    if new_cursor is not null then
        close new_cursor;
    end if;
end $$;
-- +goose StatementEnd

-- Reading the catalog. A source is a JSON object with the members schema, table, includesDescendants, columns (names), primaryKey
-- and lcMonetary. Names are resolved by joins, which follow the caller's snapshot and need neither a lock nor a privilege.

-- One row for each trigger function. All definitions that have the same source share it.
create table freshet.captured_sources (
    id               text primary key,
    captured_source  jsonb   not null, -- its columns are those that the function captures
    is_per_row       boolean not null,
    column_types     jsonb   not null,
    function_sql     text    not null,
    function_hash    text    not null,
    -- While the function's catalog row is function_version, fingerprints have function_epoch, which a change of columns keeps.
    function_version text    not null,
    function_epoch   text    not null
);

create function freshet.get_source_id(source jsonb) returns text language sql stable
return left(encode(sha256(convert_to(jsonb_build_array(source -> 'schema', source -> 'table', source -> 'includesDescendants')::text, 'UTF8')), 'hex'), 12);

-- +goose StatementBegin
create function freshet.find_relation(schema_name name, relation_name name) returns oid language plpgsql stable as $$
begin
    return (select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace where nspname = schema_name and relname = relation_name);
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.find_table(source jsonb) returns oid language sql stable
return freshet.find_relation((source ->> 'schema')::name, (source ->> 'table')::name);
-- +goose StatementEnd

-- Returns the oid of the source's table, followed by those of the descendants that belong to the source.
-- +goose StatementBegin
create function freshet.list_tables(source jsonb) returns oid[] language plpgsql stable as $$
declare
    level oid[] := array_remove(array[freshet.find_table(source)], null);
    tables oid[] := level;
begin
    while level <> '{}' and (source -> 'includesDescendants')::boolean loop
        level := array(select distinct inhrelid from pg_inherits where inhparent = any(level) and inhrelid <> all(tables) order by 1);
        tables := tables || level;
    end loop;
    return tables;
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.describe_columns(source jsonb) returns jsonb language plpgsql stable as $$
declare
    table_id oid := freshet.find_table(source);
begin
    return (select coalesce(jsonb_object_agg(attname, concat(format_type(atttypid, atttypmod), ' collate ' || nullif(nullif(attcollation, 0), 100)::regcollation)), '{}')
            from pg_attribute where attrelid = table_id and attnum > 0 and not attisdropped and source -> 'columns' ? attname);
end $$;
-- +goose StatementEnd

-- Returns what a compiled program assumes about the source's table. It has no oid, so that it is the same after a restore.
-- +goose StatementBegin
create function freshet.describe_source(source jsonb) returns jsonb language plpgsql stable as $$
declare
    table_id oid := freshet.find_table(source);
begin
    return jsonb_build_object(
        'columns', freshet.describe_columns(source),
        'hasChildren', exists (select from pg_inherits where inhparent = table_id),
        'primaryKey', (select jsonb_agg(attname) from pg_constraint join pg_attribute on attrelid = conrelid and attnum = any(conkey)
                       where conrelid = table_id and contype = 'p' and not condeferrable));
end $$;
-- +goose StatementEnd

-- Returns a dependency's definition, or null if it does not exist. A function's includes its overloads. With as_versions it returns
-- the versions of the catalog rows instead, which takes no lock.
-- +goose StatementBegin
create function freshet.describe_dependency(dependency jsonb, as_versions boolean) returns text language plpgsql stable as $$
declare
    names name[] := parse_ident(dependency ->> 'identity', false);
    schema_id oid := (select oid from pg_namespace where nspname = names[1]);
begin
    case dependency ->> 'kind'
    when 'view' then
        return (select concat(case when as_versions then concat_ws(':', r.oid, r.xmin) else pg_get_viewdef(c.oid) end,
                    array(select attname from pg_attribute where attrelid = c.oid and attnum > 0 order by attnum))
                from pg_class c join pg_rewrite r on ev_class = c.oid and rulename = '_RETURN' where relname = names[2] and relnamespace = schema_id);
    when 'type' then
        return (select concat_ws(' ', typtype, typnotnull,
                    case when as_versions then concat_ws(':', t.oid, typbasetype) else format_type(typbasetype, typtypmod) end,
                    array(select case when as_versions then concat_ws(':', oid, xmin) else enumlabel end from pg_enum where enumtypid = t.oid order by enumsortorder),
                    array(select case when as_versions then concat_ws(':', oid, xmin) else pg_get_constraintdef(oid) end
                          from pg_constraint where contypid = t.oid and contype = 'c' order by 1),
                    array(select concat_ws(' ', attname, case when as_versions then concat_ws(':', atttypid, atttypmod) else format_type(atttypid, atttypmod) end)
                          from pg_attribute where attrelid = typrelid and attnum > 0 and not attisdropped order by attnum),
                    (select format_type(rngsubtype, null) from pg_range where rngtypid = t.oid and not as_versions))
                from pg_type t where typname = names[2] and typnamespace = schema_id);
    when 'function', 'aggregate' then
        return (select string_agg(description, ' ' order by description collate "C")
                from pg_proc p left join pg_aggregate on aggfnoid = p.oid, lateral (select case
                    when as_versions then concat_ws(':', p.oid, p.xmin)
                    when prokind = 'a' then row(p.oid::regprocedure, aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn,
                                                aggtranstype::regtype, agginitval, aggminitval, aggsortop::regoperator)::text
                    else pg_get_functiondef(p.oid) end) as described (description)
                where proname = names[2] and pronamespace = schema_id);
    end case;
end $$;
-- +goose StatementEnd

-- The settings are those that affect how a constant in a definition is printed.
-- +goose StatementBegin
create function freshet.hash_dependency(dependency jsonb) returns text language sql stable
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off
set datestyle = 'ISO, MDY' set intervalstyle = postgres set timezone = 'UTC' set extra_float_digits = 1 set bytea_output = hex
set standard_conforming_strings = on set lc_monetary = 'C'
return encode(sha256(convert_to(freshet.describe_dependency(dependency, false), 'UTF8')), 'hex');
-- +goose StatementEnd

-- Adds the member "expected" to each source and dependency of inputs.
-- +goose StatementBegin
create function freshet.describe_inputs(inputs jsonb) returns jsonb language sql stable
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off
return jsonb_build_object(
    'sources', array(select source || jsonb_build_object('expected', freshet.describe_source(source)) from jsonb_array_elements(inputs -> 'sources') as source),
    'dependencies', array(select dependency || jsonb_build_object('expected', freshet.hash_dependency(dependency))
                          from jsonb_array_elements(inputs -> 'dependencies') as dependency));
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.format_table_name(source jsonb) returns text language sql stable
return format('%I.%I', source ->> 'schema', source ->> 'table');
-- +goose StatementEnd

-- Returns why the source cannot be captured, or how it differs from its member "expected"; otherwise null.
-- +goose StatementBegin
create function freshet.find_table_defect(source jsonb) returns text language plpgsql stable as $$
declare
    tables oid[] := freshet.list_tables(source);
    table_name text := freshet.format_table_name(source);
    actual jsonb := freshet.describe_source(source);
begin
    return coalesce(
        case when tables = '{}' then format('table %s does not exist: it was dropped or renamed', table_name) end,
        (select format('%s %s', oid::regclass, problem) from pg_class, lateral (select case
            when relkind = 'f' then 'is a foreign table, whose changes no trigger sees'
            when relkind not in ('r', 'p') then 'is not a table'
            when relkind = 'r' and relpersistence <> 'p' then 'is unlogged or temporary, so it can lose its rows without a trigger firing'
            when oid <> tables[1] and exists (select from pg_inherits where inhrelid = oid and inhdetachpending) then 'is being detached'
         end) as checked (problem) where oid = any(tables) and problem is not null limit 1),
        (select format('column %I of table %s %s', column_name, table_name, problem)
         from jsonb_array_elements_text(source -> 'columns') as column_name, lateral (select case
            when not actual -> 'columns' ? column_name then 'does not exist: it was dropped or renamed'
            when actual -> 'columns' -> column_name <> source -> 'expected' -> 'columns' -> column_name
                then format('has changed from %s to %s', source -> 'expected' -> 'columns' ->> column_name, actual -> 'columns' ->> column_name)
            when exists (select from pg_attribute where attrelid = tables[1] and attname = column_name::name and attgenerated = 'v')
                then 'is a virtual generated column, which a trigger cannot read'
         end) as checked (problem) where problem is not null limit 1),
        case when source -> 'primaryKey' <> '[]' and not (actual -> 'primaryKey' @> (source -> 'primaryKey') and actual -> 'primaryKey' <@ (source -> 'primaryKey'))
            then format('the primary key of table %s has changed', table_name) end,
        case when source -> 'includesDescendants' = 'false' and actual -> 'hasChildren' = 'true' and source -> 'expected' -> 'hasChildren' = 'false'
            then format('table %s has a new inheritance child', table_name) end);
end $$;
-- +goose StatementEnd

-- Returns why role_id cannot read every row of the table; otherwise null.
-- +goose StatementBegin
create function freshet.find_access_defect(table_id oid, role_id oid) returns text language plpgsql stable as $$
begin
    return (select case
            when not has_table_privilege(role_id, table_id, 'select') then format('role %I may not read table %s', rolname, table_id::regclass)
            when relrowsecurity and not (rolsuper or rolbypassrls) and (relforcerowsecurity or not pg_has_role(role_id, relowner, 'usage'))
                then format('row-level security on table %s applies to role %I, which lacks BYPASSRLS', table_id::regclass, rolname) end
        from pg_class c, pg_roles r where c.oid = table_id and r.oid = role_id);
end $$;
-- +goose StatementEnd

-- Returns why the current role cannot install capture for inputs; otherwise null.
-- +goose StatementBegin
create function freshet.find_installation_defect(inputs jsonb) returns text language plpgsql stable
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off as $$
begin
    return coalesce(
        case when getdatabaseencoding() in ('SQL_ASCII', 'MULE_INTERNAL')
            then format('the database''s encoding is %s, whose text cannot be converted to UTF-8', getdatabaseencoding()) end,
        (select format('role %I must be a member of %s, the owner of schema freshet', current_user, nspowner::regrole)
         from pg_namespace where nspname = 'freshet' and not pg_has_role(nspowner, 'usage')),
        (select defect from jsonb_array_elements(inputs -> 'sources') as source, coalesce(
            freshet.find_table_defect(source),
            (select format('role %I must be a member of %s, the owner of table %s', current_user, relowner::regrole, oid::regclass)
             from unnest(freshet.list_tables(source)) as table_id join pg_class on oid = table_id where not pg_has_role(relowner, 'usage') limit 1),
            freshet.find_access_defect(freshet.find_table(source), (select oid from pg_roles where rolname = current_user))) as defect
         where defect is not null limit 1));
end $$;
-- +goose StatementEnd

-- A statement trigger misses the writes that name a parent of its table, and sees rows of the table's children.
-- +goose StatementBegin
create function freshet.needs_row_triggers(table_id oid) returns boolean language plpgsql stable as $$
begin
    return exists (select from pg_class where oid = table_id and relkind = 'p')
        or exists (select from pg_inherits where inhrelid = table_id) or exists (select from pg_inherits where inhparent = table_id);
end $$;
-- +goose StatementEnd

-- Returns a row with a null id if the source has no trigger function.
-- +goose StatementBegin
create function freshet.find_trigger_function(source_id text, out id oid, out version text, out hash text) language plpgsql stable as $$
begin
    select p.oid, concat_ws(':', p.oid, p.xmin), encode(sha256(convert_to(concat(prosecdef, proconfig, prosrc), 'UTF8')), 'hex') into id, version, hash
    from pg_proc p where proname = ('capture_' || source_id)::name and pronamespace = 'freshet'::regnamespace and pronargs = 0;
end $$;
-- +goose StatementEnd

-- pg_trigger has no index on tgfoid.
-- +goose StatementBegin
create function freshet.list_trigger_ids(function_id oid) returns oid[] language plpgsql stable as $$
begin
    return array(select objid from pg_depend where refclassid = 'pg_proc'::regclass and refobjid = function_id and classid = 'pg_trigger'::regclass);
end $$;
-- +goose StatementEnd

-- Lists the triggers of a source that are "missing" (or disabled, or altered) or "surplus". A partition's TRUNCATE trigger is optional:
-- a new partition does not inherit it, and fingerprints cover truncation. root_id is the table on which the trigger is created.
-- +goose StatementBegin
create function freshet.list_trigger_differences(source jsonb, is_per_row boolean)
returns table (difference text, table_id oid, root_id oid, trigger_name name, is_optional boolean, events text, clauses text, firing_mode "char")
language plpgsql stable as $$
declare
    source_id text := freshet.get_source_id(source);
    tables oid[] := freshet.list_tables(source);
    trigger_ids oid[] := freshet.list_trigger_ids((freshet.find_trigger_function(source_id)).id);
begin
    return query
    with kinds (suffix, type_bits, old_table, new_table, mode, event_list) as (
        values ('insert', 4, null, 'new_rows', 'O', 'insert'), ('update', 16, 'old_rows', 'new_rows', 'O', 'update'), ('delete', 8, 'old_rows', null, 'O', 'delete'),
            -- A subscriber's apply worker fires only row triggers.
            ('row', 29, null, null, case when is_per_row then 'A' else 'R' end, 'insert or update or delete'), ('truncate', 32, null, null, 'A', 'truncate')
    ), expected as (
        select kinds.*, c.oid as relation_id, format('freshet_%s_%s', source_id, suffix)::name as full_name, relispartition and c.oid <> tables[1] as is_partition
        from kinds, pg_class c
        where c.oid = any(tables) and case suffix
            when 'truncate' then true when 'row' then relkind = 'r' or (source -> 'includesDescendants')::boolean else not is_per_row end
    )
    select case when relation_id is null then 'surplus' else 'missing' end, coalesce(relation_id, tgrelid),
        case when is_partition and suffix = 'row' or tgparentid <> 0 and relation_id is not null then tables[1] when tgparentid <> 0 then null else coalesce(relation_id, tgrelid) end,
        coalesce(full_name, tgname), coalesce(is_partition and suffix = 'truncate', tgtype = 32), event_list,
        concat('referencing ' || nullif(concat_ws(' ', 'old table as ' || old_table, 'new table as ' || new_table), ''),
            ' for each ', case suffix when 'row' then 'row' else 'statement' end),
        mode::"char"
    from expected full join (select * from pg_trigger where oid = any(trigger_ids)) as actual on tgrelid = relation_id and tgname = full_name
    where (tgtype::integer, tgoldtable::text, tgnewtable::text, tgenabled::text, tgqual is null and tgattr = '' and tgconstraint = 0)
        is distinct from (type_bits, old_table, new_table, mode, true);
end $$;
-- +goose StatementEnd

-- Returns why the installed triggers may miss a change of the source's columns; otherwise null.
-- +goose StatementBegin
create function freshet.find_capture_defect(source jsonb) returns text language plpgsql stable as $$
declare
    table_name text := freshet.format_table_name(source);
    installed freshet.captured_sources;
begin
    select * into installed from freshet.captured_sources where id = freshet.get_source_id(source);
    return case
        when not found or not installed.captured_source -> 'columns' @> (source -> 'columns') then format('the columns of table %s are not captured', table_name)
        when installed.function_hash is distinct from (freshet.find_trigger_function(installed.id)).hash
            then format('the trigger function freshet.capture_%s of table %s is missing or altered', installed.id, table_name)
        when installed.column_types <> freshet.describe_columns(installed.captured_source)
            then format('a column of table %s that is captured for another definition was dropped, renamed or retyped', table_name)
        when installed.captured_source -> 'lcMonetary' <> source -> 'lcMonetary' and 'lc_monetary' = any(freshet.list_output_settings(source))
            then format('table %s is captured with lc_monetary %s instead of %s', table_name, installed.captured_source -> 'lcMonetary', source -> 'lcMonetary')
        when not installed.is_per_row and freshet.needs_row_triggers(freshet.find_table(source))
            then format('table %s has become a partition, or an inheritance child or parent, and needs row triggers', table_name)
        else (select format(case difference when 'missing' then 'trigger %I on table %s is missing, disabled or altered'
                                else 'trigger %I on table %s does not belong to the capture of table %s' end, trigger_name, table_id::regclass, table_name)
              from freshet.list_trigger_differences(source, installed.is_per_row) where not is_optional order by difference limit 1)
    end;
end $$;
-- +goose StatementEnd

-- Lists the settings on which the text of the source's columns depends. Any TimeZone and bytea_output give text that parses to the same value.
-- +goose StatementBegin
create function freshet.list_output_settings(source jsonb) returns text[] language plpgsql stable as $$
declare
    table_id oid := freshet.find_table(source);
begin
    return array(
        with recursive types (type_id) as (
            select atttypid from pg_attribute where attrelid = table_id and source -> 'columns' ? attname
            union select part_id from types join pg_type on oid = type_id, lateral (
                values (typbasetype), (typelem)
                union all select atttypid from pg_attribute where attrelid = typrelid and attnum > 0
                union all select rngsubtype from pg_range where type_id in (rngtypid, rngmultitypid)) as parts (part_id)
        )
        select distinct unnest(case
            when typtype <> 'b' or typoutput = 'array_out'::regproc then null
            when typnamespace <> 'pg_catalog'::regnamespace then array['datestyle', 'intervalstyle', 'extra_float_digits'] -- an extension's type
            when typname in ('date', 'timestamp', 'timestamptz') then array['datestyle']
            when typname = 'interval' then array['intervalstyle']
            when typname in ('float4', 'float8') or typcategory = 'G' then array['extra_float_digits']
            when typname = 'money' then array['lc_monetary']
            when typname ~ '^reg' then array['search_path'] end)
        from types join pg_type on oid = type_id order by 1);
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.format_view_name(projection_name text, projection_version integer, source_index bigint) returns name language sql immutable
return (projection_name || '_v' || projection_version::text || '_source_' || source_index::text)::name;
-- +goose StatementEnd

-- Returns why the projector cannot read the source through the view; otherwise null.
-- +goose StatementBegin
create function freshet.find_view_defect(source jsonb, view_name name) returns text language plpgsql stable as $$
declare
    view_id oid := freshet.find_relation('freshet', view_name);
    table_id oid := freshet.find_table(source);
begin
    if not exists (
        select from pg_rewrite r join pg_depend on classid = 'pg_rewrite'::regclass and objid = r.oid
            left join pg_attribute on attrelid = refobjid and attnum = refobjsubid
        where ev_class = view_id and refclassid = 'pg_class'::regclass and refobjid = table_id
        having count(*) > 0 and to_jsonb(coalesce(array_agg(attname order by attnum) filter (where attname is not null), '{}')) = source -> 'columns'
    ) then
        return format('view freshet.%I is missing, or no longer reads the columns of table %s', view_name, freshet.format_table_name(source));
    end if;
    return freshet.find_access_defect(table_id, (select relowner from pg_class where oid = view_id));
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.has_removal_triggers() returns boolean language plpgsql stable as $$
begin
    return (select count(*) = 3 from pg_trigger
            where tgrelid = 'freshet.captured_rows'::regclass and tgfoid = 'freshet.detect_captured_row_removal'::regproc and tgenabled = 'A');
end $$;
-- +goose StatementEnd

-- Returns why a definition must be applied again; otherwise null.
-- +goose StatementBegin
create function freshet.find_definition_defect(projection_name text, projection_version integer, inputs jsonb) returns text language plpgsql stable
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off as $$
begin
    return coalesce(
        (select defect from jsonb_array_elements(inputs -> 'sources') with ordinality as sources (source, ordinal), coalesce(
            freshet.find_table_defect(source), freshet.find_capture_defect(source),
            freshet.find_view_defect(source, freshet.format_view_name(projection_name, projection_version, ordinal - 1))) as defect
         where defect is not null limit 1),
        (select format('%s %s was changed, renamed or dropped', dependency ->> 'kind', dependency ->> 'identity')
         from jsonb_array_elements(inputs -> 'dependencies') as dependency
         where freshet.hash_dependency(dependency) is distinct from dependency ->> 'expected' limit 1),
        case when not freshet.has_removal_triggers() then 'a trigger on table freshet.captured_rows is missing or disabled' end);
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.hash_text(content text) returns text language sql stable
return left(encode(sha256(convert_to(content, 'UTF8')), 'hex'), 16);
-- +goose StatementEnd

-- Lists the leaves of a source that have had a record.
-- +goose StatementBegin
create function freshet.list_written_leaves(capture_id text) returns oid[] language plpgsql stable as $$
begin
    return array(select leaf_id from freshet.written_leaves where source_id = capture_id
                 union select leaf_id from freshet.captured_rows where source_id = capture_id);
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.count_omitted_changes(capture_id text) returns numeric language plpgsql stable as $$
begin
    return (select sum(record_count) from freshet.omitted_changes where source_id = capture_id);
end $$;
-- +goose StatementEnd

-- Returns a fingerprint for each source of a definition: DEFINITION CAPTURE TABLE_ID:FILE_NODE:STATE...
-- DEFINITION hashes what only freshet.find_definition_defect depends on. A change of any other field may have hidden a row change.
-- An xmin reveals a change that has been reverted. The one of pg_attribute also changes when its table is attached or detached.
-- +goose StatementBegin
create function freshet.read_fingerprints(projection_name text, projection_version integer) returns text[] language plpgsql stable
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
declare
    definition_inputs jsonb := (select inputs from freshet.sql_projections where name = projection_name and version = projection_version);
    fingerprints text[] := '{}';
    type_versions text;
    other_versions text;
    removal_trigger_versions text[];
    source jsonb;
    source_id text;
    installed freshet.captured_sources;
    trigger_function record;
    trigger_ids oid[];
    tables oid[];
    view_id oid;
    departed_leaves text[];
begin
    if definition_inputs is null then
        return null;
    end if;
    select string_agg(versions, ' ') filter (where dependency ->> 'kind' = 'type'), string_agg(versions, ' ') filter (where dependency ->> 'kind' <> 'type')
    into type_versions, other_versions
    from jsonb_array_elements(definition_inputs -> 'dependencies') as dependency, freshet.describe_dependency(dependency, true) as versions;
    removal_trigger_versions := array(select concat_ws(':', oid, xmin) from pg_trigger where tgrelid = 'freshet.captured_rows'::regclass order by tgname);

    for source_index in 0 .. jsonb_array_length(definition_inputs -> 'sources') - 1 loop
        source := definition_inputs -> 'sources' -> source_index;
        source_id := freshet.get_source_id(source);
        tables := freshet.list_tables(source);
        trigger_function := freshet.find_trigger_function(source_id);
        trigger_ids := freshet.list_trigger_ids(trigger_function.id);
        view_id := freshet.find_relation('freshet', freshet.format_view_name(projection_name, projection_version, source_index));
        select * into installed from freshet.captured_sources where id = source_id;
        departed_leaves := '{}';
        if (source -> 'includesDescendants')::boolean then
            departed_leaves := array(
                select concat(leaf_id, array(select xmin from pg_attribute where attrelid = leaf_id and attnum > 0 order by attnum))
                from unnest(freshet.list_written_leaves(source_id)) as leaf_id where leaf_id <> all(tables) order by leaf_id);
        end if;
        fingerprints := fingerprints || concat_ws(' ',
            freshet.hash_text(row(
                other_versions, installed.function_hash = trigger_function.hash,
                exists (select from pg_inherits where inhparent = tables[1]),
                (select oid from pg_constraint where conrelid = tables[1] and contype = 'p'),
                array(select concat_ws(':', oid, xmin) from pg_trigger where oid = any(trigger_ids) and tgtype = 32 order by oid),
                array(select concat_ws(':', attname, atttypid, atttypmod, attcollation) from pg_attribute
                      where attrelid = tables[1] and installed.captured_source -> 'columns' ? attname order by attnum),
                (select row(r.oid, r.xmin, freshet.find_access_defect(tables[1], relowner))
                 from pg_class c join pg_rewrite r on ev_class = c.oid where c.oid = view_id and rulename = '_RETURN'))::text),
            freshet.hash_text(row(
                type_versions, removal_trigger_versions, departed_leaves, freshet.count_omitted_changes(source_id),
                case trigger_function.version when installed.function_version then installed.function_epoch else trigger_function.version end,
                array(select concat_ws(':', oid, xmin) from pg_trigger where oid = any(trigger_ids) and tgtype <> 32 and tgrelid <> all(tables) order by oid))::text),
            (select string_agg(concat_ws(':', c.oid, relfilenode, freshet.hash_text(row(
                relkind,
                array(select concat_ws(':', inhparent, xmin) from pg_inherits where inhrelid = c.oid order by inhseqno),
                array(select concat_ws(':', oid, xmin) from pg_trigger where tgrelid = c.oid and tgfoid = trigger_function.id and tgtype <> 32 order by oid),
                array(select concat_ws(':', attname, xmin) from pg_attribute
                      where attrelid = c.oid and attnum > 0 and (source -> 'columns' ? attname or source -> 'columns' = '[]') order by attnum))::text)), ' ' order by c.oid)
             from pg_class c where c.oid = any(tables)));
    end loop;
    return fingerprints;
end $$;
-- +goose StatementEnd

-- Reports whether a row change may have been missed between two fingerprints of a source. A new leaf is harmless if it is empty,
-- still has its file node, and has never had a record. The function is volatile so that it reads the records after the sizes.
-- +goose StatementBegin
create function freshet.needs_comparison(before_fingerprint text, after_fingerprint text) returns boolean language plpgsql
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off set lock_timeout = '100ms' as $$
declare
    before_fields text[] := (string_to_array(before_fingerprint, ' '))[2:];
    after_fields text[] := (string_to_array(after_fingerprint, ' '))[2:];
    new_leaves text[] := array(select unnest(after_fields) except select unnest(before_fields));
    leaf_ids oid[];
begin
    if (before_fields[1] = after_fields[1] and before_fields <@ after_fields) is not true then
        return true;
    elsif new_leaves = '{}' then
        return false;
    end if;
    leaf_ids := array(
        select leaf_id from unnest(new_leaves) as leaf, cast(split_part(leaf, ':', 1) as oid) as leaf_id join pg_class c on c.oid = leaf_id
        where relispartition and pg_relation_size(leaf_id) = 0 and coalesce(pg_relation_filenode(leaf_id), 0) = split_part(leaf, ':', 2)::oid);
    return cardinality(leaf_ids) < cardinality(new_leaves)
        or exists (select from freshet.captured_rows where leaf_id = any(leaf_ids)) or exists (select from freshet.written_leaves where leaf_id = any(leaf_ids));
exception when lock_not_available then
    return true;
end $$;
-- +goose StatementEnd

-- Installing capture. A step is one short READ COMMITTED transaction. It returns a progress message, or null if nothing was left to do.

-- Returns the statement that creates the trigger function of a source. The function qualifies every name instead of setting search_path,
-- which would cost each write. It sends "!" if it cannot format a row, as after a column is renamed or above 1 GB of text.
-- +goose StatementBegin
create function freshet.format_trigger_function(source jsonb, is_per_row boolean) returns text language plpgsql stable as $format$
declare
    source_id text := freshet.get_source_id(source);
    column_names text[] := array(select jsonb_array_elements_text(source -> 'columns'));
    header text := format('{"sourceId":%s,"schema":%s,"table":%s,"descendants":%s,"columns":%s}', (select to_json(d.source_id) from freshet.deployment d),
        source -> 'schema', source -> 'table', source -> 'includesDescendants', to_json(column_names));
    -- Statement triggers name columns without a qualifier: for a missing column, PostgreSQL would run r.name as a function name(r).
    images text[] := array(
        select format('row(%s)::pg_catalog.text', (select string_agg(qualifier || quote_ident(column_name), ', ') from unnest(column_names) as column_name))
        from unnest(array['old.', 'new.', '']) as qualifier);
    -- Each expression is initialized in each transaction, so the path of a one-row statement has as few as possible.
    -- An insert of a few small rows, such as an order's lines, takes that path too: its images are joined into new_image.
    -- The limits keep a plan that was made for a bulk statement below jit_above_cost.
    small_statement_code text := format($code$
        if tg_name operator(pg_catalog.=) 'freshet_%1$s_update' then
            select (select %2$s from old_rows limit 2), %2$s, %3$s into old_image, new_image, is_formatted from new_rows limit 1;
        elsif tg_name operator(pg_catalog.=) 'freshet_%1$s_insert' then
            select pg_catalog.string_agg(pg_catalog.left(image, 8192), '+'),
                pg_catalog.bool_and(pg_catalog.octet_length(image) operator(pg_catalog.<=) 8192) and pg_catalog.count(*) operator(pg_catalog.<=) 32
            into new_image, is_formatted from (select %2$s from new_rows limit 33) as first_rows (image);
        elsif tg_name operator(pg_catalog.=) 'freshet_%1$s_delete' then
            select %2$s, %3$s and not exists (select from old_rows offset 1) into old_image, is_formatted from old_rows limit 1;
        elsif tg_level operator(pg_catalog.=) 'ROW' and pg_catalog.current_setting('session_replication_role') operator(pg_catalog.<>) 'replica' then
            return null; -- ENABLE TRIGGER ALL makes the replica trigger fire beside the statement triggers
        els$code$, source_id, images[3], format('not freshet.may_have_children(%L, %L)', source ->> 'schema', source ->> 'table'));
    bulk_code text := format($code$
        elsif tg_level operator(pg_catalog.=) 'STATEMENT' and tg_op operator(pg_catalog.<>) 'TRUNCATE'
            and not exists (select from pg_catalog.pg_inherits where inhparent operator(pg_catalog.=) tg_relid) then
            if tg_op operator(pg_catalog.<>) 'INSERT' then
                open old_cursor no scroll for select %1$s from old_rows;
            end if;
            if tg_op operator(pg_catalog.<>) 'DELETE' then
                open new_cursor no scroll for select %1$s from new_rows;
            end if;$code$, images[3]);
begin
    return format('create or replace function freshet.capture_%s() returns trigger language plpgsql security definer %s as %L', source_id,
        (select string_agg(format('set %s = %s', setting, case setting
            when 'datestyle' then 'iso' when 'intervalstyle' then 'postgres' when 'extra_float_digits' then '1'
            when 'search_path' then 'pg_catalog, pg_temp' else quote_literal(source ->> 'lcMonetary') end), ' ')
         from unnest(freshet.list_output_settings(source)) as setting),
        format($code$
#variable_conflict use_column
declare
    old_image pg_catalog.text; new_image pg_catalog.text; body pg_catalog.text; old_cursor pg_catalog.refcursor; new_cursor pg_catalog.refcursor;
    is_formatted pg_catalog.bool; -- null if the statement has changed no row
begin
    -- No block with an exception handler writes, so no subtransaction gets a transaction id.
    begin%4$sif tg_level operator(pg_catalog.=) 'ROW' then
            old_image := case when tg_op operator(pg_catalog.<>) 'INSERT' then %2$s end;
            new_image := case when tg_op operator(pg_catalog.<>) 'DELETE' then %3$s end;
            is_formatted := true;
        else
            is_formatted := false;
        end if;
    exception when others then
        is_formatted := false;
    end;
    if is_formatted and (old_image operator(pg_catalog.=) new_image) is not true
        and greatest(pg_catalog.octet_length(old_image), pg_catalog.octet_length(new_image)) operator(pg_catalog.<) 32768 then
        insert into freshet.captured_rows (payload, source_id, leaf_id) values (freshet.format_payload(%1$L, freshet.format_images(old_image, new_image)), %7$L, %6$s);
        return null;
    elsif is_formatted is null or is_formatted and old_image operator(pg_catalog.=) new_image then
        return null;
    end if;
    begin
        if is_formatted then
            body := freshet.format_images(old_image, new_image);%5$s
        else
            body := '!';
        end if;
    exception when others then
        body := '!';
    end;
    if body is null then
        perform freshet.write_images(%1$L, %7$L, old_cursor, new_cursor);
    else
        perform freshet.write_body(%1$L, body, %7$L, %6$s);
    end if;
    return null;
end $code$, header, images[1], images[2], case when is_per_row then E'\n        ' else small_statement_code end, case when not is_per_row then bulk_code end,
            case when (source -> 'includesDescendants')::boolean then 'tg_relid' else 'null' end, source_id));
end $format$;
-- +goose StatementEnd

-- Revokes every privilege but the owner's, including those from ALTER DEFAULT PRIVILEGES.
-- +goose StatementBegin
create function freshet.revoke_privileges(object_name text, owner_id oid, privileges aclitem[]) returns void language plpgsql as $$
begin
    execute format('revoke all on %s from %s cascade', object_name, array_to_string(
        'public'::text || array(select distinct grantee::regrole::text from aclexplode(privileges) where grantee not in (0, owner_id)), ', '));
end $$;
-- +goose StatementEnd

-- Creates or replaces the trigger function. Only the owners of the tables may execute it, which they need to create a partition.
-- +goose StatementBegin
create function freshet.replace_trigger_function(new_source jsonb, new_is_per_row boolean) returns void language plpgsql as $$
declare
    source_id text := freshet.get_source_id(new_source);
    function_name text := format('function freshet.capture_%s()', source_id);
    new_sql text := freshet.format_trigger_function(new_source, new_is_per_row);
    old_function record := freshet.find_trigger_function(source_id);
    new_function record;
    kept_epoch text;
begin
    delete from freshet.captured_sources where id = source_id
    returning case when function_hash = old_function.hash and column_types = freshet.describe_columns(captured_source)
            and (captured_source -> 'lcMonetary' = new_source -> 'lcMonetary' or 'lc_monetary' <> all(freshet.list_output_settings(captured_source)))
        then case function_version when old_function.version then function_epoch else old_function.version end end into kept_epoch;
    execute new_sql;
    execute format('alter %s owner to %s', function_name, (select nspowner::regrole from pg_namespace where nspname = 'freshet'));
    perform freshet.revoke_privileges(function_name, proowner, proacl) from pg_proc where oid = (select id from freshet.find_trigger_function(source_id));
    execute format('grant execute on %s to %s', function_name,
        (select string_agg(distinct relowner::regrole::text, ', ') from unnest(freshet.list_tables(new_source)) as table_id join pg_class on oid = table_id
         where relkind = 'p' or oid = freshet.find_table(new_source)));
    new_function := freshet.find_trigger_function(source_id);
    insert into freshet.captured_sources values (source_id, new_source, new_is_per_row, freshet.describe_columns(new_source), new_sql,
        new_function.hash, new_function.version, coalesce(kept_epoch, new_function.version));
end $$;
-- +goose StatementEnd

-- Returns source with those columns of its table that a stored definition uses or that extra_columns names, in the table's order.
-- +goose StatementBegin
create function freshet.merge_columns(source jsonb, extra_columns jsonb) returns jsonb language sql stable as $$
    select source - 'expected' - 'primaryKey' || jsonb_build_object('columns', array(
        select attname from pg_attribute where attrelid = freshet.find_table(source) and attnum > 0 and not attisdropped and (extra_columns ? attname or exists (
            select from freshet.sql_projections, jsonb_array_elements(inputs -> 'sources') as stored
            where stored -> 'columns' ? attname and freshet.get_source_id(stored) = freshet.get_source_id(source)))
        order by attnum))
$$;
-- +goose StatementEnd

-- Locks tables, or raises lock_not_available with a message that names the blocking sessions. Writers queue behind the request,
-- so it is made only once the transactions that now hold a conflicting lock have ended, and lasts at most half a second.
-- +goose StatementBegin
create function freshet.lock_tables(tables oid[], lock_mode text) returns void language plpgsql as $$
declare
    deadlock_timeout interval := current_setting('deadlock_timeout');
    deadline timestamptz := clock_timestamp() + interval '1 second';
    holders text[];
    table_id regclass;
begin
    loop
        holders := array(select virtualtransaction from freshet.list_lock_holders(tables, lock_mode)
                         where mode <> 'ShareUpdateExclusiveLock' and (holders is null or virtualtransaction = any(holders)));
        exit when holders = '{}';
        if clock_timestamp() > deadline then
            raise lock_not_available;
        end if;
        perform pg_sleep(0.02);
    end loop;
    holders := null;
    -- This mode blocks no writer, so the wait can last until PostgreSQL cancels an autovacuum.
    perform set_config('lock_timeout', ceil(extract(epoch from deadlock_timeout) * 1000 + 500)::text, true);
    foreach table_id in array tables loop
        execute format('lock table only %s in share update exclusive mode', table_id);
    end loop;
    deadline := clock_timestamp() + least(interval '500 milliseconds', deadlock_timeout / 2);
    foreach table_id in array tables loop
        perform set_config('lock_timeout', greatest(1, ceil(extract(epoch from deadline - clock_timestamp()) * 1000))::text, true);
        execute format('lock table only %s in %s mode', table_id, lock_mode);
    end loop;
    perform set_config('lock_timeout', '50ms', true);
exception when lock_not_available then
    raise lock_not_available using message = concat('waiting for ', coalesce(
        (select string_agg(distinct format('%s, which has a lock on %s', coalesce(
            'session ' || pid || format(' (role "%s", application "%s")', usename, application_name), 'a prepared transaction (see pg_prepared_xacts)'),
            relation::regclass), '; ')
         from (select distinct on (virtualtransaction) * from freshet.list_lock_holders(tables, lock_mode)
               where holders is null or virtualtransaction = any(holders) order by virtualtransaction, relation) as locks left join pg_stat_activity using (pid)),
        'a lock on ' || tables[1]::regclass));
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.list_lock_holders(tables oid[], lock_mode text) returns table (pid integer, virtualtransaction text, relation oid, mode text) language sql as $$
    select pid, virtualtransaction, relation, mode from pg_locks
    where locktype = 'relation' and database = (select oid from pg_database where datname = current_database()) and relation = any(tables)
        and granted and pid is distinct from pg_backend_pid() and mode <> 'SIReadLock'
        and (lock_mode = 'access exclusive' or mode not in ('AccessShareLock', 'RowShareLock'))
$$;
-- +goose StatementEnd

-- Makes one change toward the capture of a source. It widens the function while it has the tables locked, so every transaction that
-- used the old column set has ended by its commit. It removes no column, which a concurrent installation may need.
-- +goose StatementBegin
create function freshet.advance_capture(needed jsonb) returns text language plpgsql as $$
declare
    source_id text := freshet.get_source_id(needed);
    tables oid[] := freshet.list_tables(needed);
    installed freshet.captured_sources;
    target jsonb;
    is_per_row boolean;
    function_id oid := (freshet.find_trigger_function(source_id)).id;
    change record;
begin
    select * into installed from freshet.captured_sources where id = source_id;
    is_per_row := freshet.needs_row_triggers(tables[1]) or (needed -> 'includesDescendants')::boolean or coalesce(installed.is_per_row, false);
    target := freshet.merge_columns(needed, needed -> 'columns' || coalesce(installed.captured_source -> 'columns', '[]'));
    if 'lc_monetary' <> all(freshet.list_output_settings(needed)) and installed.captured_source ? 'lcMonetary' then
        target := jsonb_set(target, '{lcMonetary}', installed.captured_source -> 'lcMonetary');
    end if;

    for change in select * from freshet.list_trigger_differences(needed, is_per_row) where difference = 'surplus' and root_id is not null limit 1 loop
        perform freshet.lock_tables(array[change.table_id] || array(select relid::oid from pg_partition_tree(change.table_id)), 'access exclusive');
        execute format('drop trigger if exists %I on %s', change.trigger_name, change.table_id::regclass);
        return format('removed trigger %I from %s', change.trigger_name, change.table_id::regclass);
    end loop;

    if freshet.find_capture_defect(needed) is not null or installed.function_sql <> freshet.format_trigger_function(target, is_per_row)
        or has_function_privilege('public', function_id, 'execute')
        or not has_function_privilege((select relowner from pg_class where oid = tables[1]), function_id, 'execute') then
        perform freshet.lock_tables(tables, 'share row exclusive');
        if tables <> freshet.list_tables(needed) then
            raise lock_not_available using message = format('the partitions of %s have changed; retrying', tables[1]::regclass);
        end if;
        perform freshet.replace_trigger_function(target, is_per_row);
        perform freshet.create_triggers(needed, is_per_row, tables, false);
        if freshet.find_capture_defect(needed) is not null then
            raise 'cannot install capture: %', freshet.find_capture_defect(needed);
        end if;
        return format('installed capture on %s', tables[1]::regclass);
    end if;

    tables := array(select table_id from freshet.list_trigger_differences(needed, is_per_row) where difference = 'missing' order by 1 limit 50);
    if tables = '{}' then
        return null;
    end if;
    perform freshet.lock_tables(tables, 'share row exclusive');
    perform freshet.create_triggers(needed, is_per_row, tables, true);
    return format('installed TRUNCATE triggers on partitions of %s', freshet.format_table_name(needed));
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function freshet.create_triggers(source jsonb, is_per_row boolean, tables oid[], includes_optional boolean) returns void language plpgsql as $$
declare
    missing record;
begin
    for missing in
        select distinct root_id::regclass as root, trigger_name, events, clauses, firing_mode from freshet.list_trigger_differences(source, is_per_row)
        where difference = 'missing' and table_id = any(tables) and (includes_optional or not is_optional)
    loop
        execute format('create or replace trigger %I after %s on %s %s execute function freshet.capture_%s()',
            missing.trigger_name, missing.events, missing.root, missing.clauses, freshet.get_source_id(source));
        execute format('alter table %s enable %s trigger %I',
            missing.root, case missing.firing_mode when 'A' then 'always' when 'R' then 'replica' end, missing.trigger_name);
    end loop;
end $$;
-- +goose StatementEnd

-- Creates the view through which the projector reads a source. It has its owner's privileges, exposes only the source's columns, and makes
-- PostgreSQL refuse to drop or retype them. The roles that may read the definitions may read it.
-- +goose StatementBegin
create function freshet.install_view(source jsonb, view_name name) returns void language plpgsql as $$
declare
    reader record;
begin
    if freshet.find_view_defect(source, view_name) is not null then
        if freshet.find_relation('freshet', view_name) is not null then
            execute format('drop view freshet.%I', view_name);
        end if;
        execute format('create view freshet.%I as select %s from %s %s', view_name,
            (select string_agg(quote_ident(column_name), ', ') from jsonb_array_elements_text(source -> 'columns') as column_name),
            case when source -> 'includesDescendants' = 'false' then 'only' end, freshet.format_table_name(source));
        perform freshet.revoke_privileges(oid::regclass::text, relowner, relacl) from pg_class where oid = freshet.find_relation('freshet', view_name);
    end if;
    for reader in
        select grantee, grantee = relowner as is_owner from pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        where oid = 'freshet.sql_projections'::regclass and privilege_type = 'SELECT' and grantee <> 0
    loop
        continue when has_table_privilege(reader.grantee, freshet.find_relation('freshet', view_name), 'select');
        execute format('grant select on freshet.%I to %s %s', view_name, reader.grantee::regrole, case when reader.is_owner then 'with grant option' end);
    end loop;
end $$;
-- +goose StatementEnd

-- Serializes the steps of all installations and removals.
-- +goose StatementBegin
create function freshet.begin_capture_step() returns void language plpgsql as $$
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise 'capture is changed only at isolation level READ COMMITTED';
    end if;
    perform set_config('lock_timeout', '0', true);
    lock table freshet.captured_sources in share row exclusive mode;
    perform set_config('lock_timeout', '500ms', true);
end $$;
-- +goose StatementEnd

-- Runs one step of an installation; the last stores definition. With is_repair it stores nothing, and skips the sources whose tables
-- no longer match definition.
-- +goose StatementBegin
create function freshet.advance_installation(definition freshet.sql_projections, is_repair boolean) returns text language plpgsql
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off set lock_timeout = 0 as $$
declare
    stored freshet.sql_projections;
    source jsonb;
    message text;
begin
    perform freshet.begin_capture_step();
    select * into stored from freshet.sql_projections where name = definition.name and version = definition.version;
    if stored.fingerprint <> definition.fingerprint then
        raise unique_violation using message = format('version %s of projection %s is already stored with another definition', stored.version, stored.name);
    elsif found then
        definition := stored;
    elsif is_repair then
        return null; -- it has been removed meanwhile
    end if;
    message := freshet.find_installation_defect(case when is_repair then jsonb_build_object('sources', array(
        select value from jsonb_array_elements(definition.inputs -> 'sources') where freshet.find_table_defect(value) is null)) else definition.inputs end);
    if message is not null then
        raise '%', message;
    end if;

    if not freshet.has_removal_triggers() then
        perform freshet.lock_tables(array['freshet.captured_rows'::regclass::oid], 'share row exclusive');
        perform freshet.install_captured_row_triggers();
        return 'installed the triggers on freshet.captured_rows';
    end if;
    for source in select value from jsonb_array_elements(definition.inputs -> 'sources') where freshet.find_table_defect(value) is null loop
        message := freshet.advance_capture(source);
        if message is not null then
            return message;
        end if;
    end loop;
    perform freshet.install_view(value, freshet.format_view_name(definition.name, definition.version, ordinality - 1))
    from jsonb_array_elements(definition.inputs -> 'sources') with ordinality where freshet.find_table_defect(value) is null;
    if not is_repair then
        message := freshet.find_definition_defect(definition.name, definition.version, definition.inputs);
        if message is not null then
            raise '%', message;
        end if;
        insert into freshet.sql_projections select definition.* on conflict do nothing;
    end if;
    return null;
exception when lock_not_available or deadlock_detected then
    perform pg_sleep(0.5); -- without the locks, so that queued writers proceed
    return sqlerrm;
end $$;
-- +goose StatementEnd

-- A step that deletes the projection's definitions other than kept_versions, and their views.
-- +goose StatementBegin
create function freshet.remove_definitions(projection_name text, kept_versions integer[]) returns text language plpgsql
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off set lock_timeout = 0 as $$
declare
    view_name name;
begin
    perform freshet.begin_capture_step();
    for view_name in
        with removed as (delete from freshet.sql_projections where name = projection_name and version <> all(coalesce(kept_versions, '{}')) returning *)
        select freshet.format_view_name(name, version, generate_series(0, jsonb_array_length(inputs -> 'sources') - 1)) from removed
    loop
        continue when freshet.find_relation('freshet', view_name) is null;
        execute format('drop view freshet.%I', view_name);
    end loop;
    return null;
exception when lock_not_available or deadlock_detected then
    perform pg_sleep(0.5); -- without the locks, so that queued writers proceed
    return sqlerrm;
end $$;
-- +goose StatementEnd

-- A step that removes from the capture of a source what no stored definition uses.
-- +goose StatementBegin
create function freshet.narrow_capture(capture_id text) returns text language plpgsql
set search_path = pg_catalog, pg_temp set quote_all_identifiers = off set jit = off set lock_timeout = 0 as $$
declare
    installed freshet.captured_sources;
    trigger_function record;
    trigger_ids oid[];
    target jsonb;
begin
    perform freshet.begin_capture_step();
    select * into installed from freshet.captured_sources where id = capture_id;
    if not found then
        return null;
    end if;
    trigger_function := freshet.find_trigger_function(capture_id);
    if not exists (select from freshet.sql_projections, jsonb_array_elements(inputs -> 'sources') as source where freshet.get_source_id(source) = capture_id) then
        trigger_ids := freshet.list_trigger_ids(trigger_function.id);
        perform freshet.lock_tables(array(select distinct tgrelid from pg_trigger where oid = any(trigger_ids) order by 1), 'access exclusive');
        execute format('drop function if exists freshet.capture_%s() cascade', capture_id);
        delete from freshet.captured_sources where id = capture_id;
        delete from freshet.written_leaves where source_id = capture_id;
        delete from freshet.omitted_changes where source_id = capture_id;
        return null;
    end if;
    target := freshet.merge_columns(installed.captured_source, '[]');
    -- An altered function stays a defect: its repair must wait for the transactions that have used it.
    if not target -> 'columns' @> (installed.captured_source -> 'columns') and installed.function_hash = trigger_function.hash
        and installed.captured_source -> 'columns' @> (target -> 'columns') and freshet.find_table(target) is not null then
        perform freshet.replace_trigger_function(target, installed.is_per_row);
    end if;
    return null;
exception when lock_not_available or deadlock_detected then
    perform pg_sleep(0.5); -- without the locks, so that queued writers proceed
    return sqlerrm;
end $$;
-- +goose StatementEnd

select freshet.revoke_privileges(oid::regclass::text, relowner, relacl) from pg_class
where relnamespace = 'freshet'::regnamespace and relname in ('captured_rows', 'captured_sources', 'omitted_changes', 'sql_projections', 'written_leaves');
select freshet.revoke_privileges('function ' || oid::regprocedure, proowner, proacl) from pg_proc
where oid = 'freshet.detect_captured_row_removal'::regproc;

-- Any role may call freshet.get_token. The other functions that are not revoked have only their caller's privileges.
grant usage on schema freshet to public;
-- +goose StatementBegin
do $$
begin
    -- ALTER DEFAULT PRIVILEGES may have withheld this.
    execute (select format('grant execute on function %s to public', string_agg(oid::regprocedure::text, ', ')) from pg_proc
             where pronamespace = 'freshet'::regnamespace and (provolatile <> 'v' or proname in ('get_token', 'needs_comparison')));
end $$;
-- +goose StatementEnd
