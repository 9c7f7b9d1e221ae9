-- Executes view_plan.sql, whose text is in the setting freshet.view_plan.
do $publish$
declare
    views text := current_setting('freshet.projection');
    tables text := current_setting('freshet.generation');
    reads_rows boolean := to_regclass(format('%I."$engine_state"', tables)) is not null;
    -- Policies apply only through views that run as their caller, who then needs SELECT on the base tables.
    has_policies boolean := reads_rows or exists (select from pg_class where relnamespace = quote_ident(tables)::regnamespace and relrowsecurity);
    query_role regrole := to_regrole('freshet_query');
    -- Once the query role has its grants, it gets them only for new views, so that a revocation lasts.
    has_grants boolean := has_table_privilege(query_role, to_regclass(format('%I.freshness', views)), 'select');
    planned record;
    base record;
    is_invoker boolean;
    view_name text;
    table_name text;
    saved_grants text;
begin
    execute format('create schema if not exists %I', views);
    -- A read model without its freshness row serves no token, and is rebuilt.
    execute format($$create or replace function %1$I.delete_freshness() returns trigger language plpgsql security definer
        set search_path = pg_catalog, pg_temp as 'begin delete from %1$I.freshness; return null; end'$$, tables);
    for table_name in
        select oid::regclass from pg_class
        where relnamespace = quote_ident(tables)::regnamespace and relkind in ('r', 'p') and relname not in ('inbox_messages', 'freshness')
    loop
        execute format('create or replace trigger freshet_detect_truncation after truncate on %s execute function %I.delete_freshness()', table_name, tables);
    end loop;

    for planned in execute current_setting('freshet.view_plan') loop
        view_name := format('%I.%I', views, planned.name);
        table_name := format('%I.%I', tables, planned.name);
        is_invoker := has_policies and planned.name not in ('aggregate_states', 'freshness');
        saved_grants := '';
        if planned.must_drop then
            select coalesce(string_agg(format('grant select %s on %s to %s%s;', '(' || quote_ident(column_name) || ')', view_name,
                case a.grantee when 0 then 'public' else a.grantee::regrole::text end, case when is_grantable then ' with grant option' end), ''), '')
            into saved_grants
            from (
                select null::name, relacl from pg_class where oid = planned.old_view
                union all select attname, attacl from pg_attribute old where attrelid = planned.old_view
                    and exists (select from pg_attribute where attrelid = to_regclass(table_name) and attname = old.attname)
            ) as acls (column_name, acl), aclexplode(acl) as a
            where privilege_type = 'SELECT' and planned.name <> 'aggregate_states';
            execute 'drop view ' || view_name;
        end if;
        continue when planned.columns is null;

        if has_policies and planned.name = 'freshness' then
            -- held would list the ids of aggregates that a policy hides.
            planned.columns := replace(planned.columns, 'others_as_of, held,', 'fresh_as_of as others_as_of, held[:0] as held,');
        end if;
        execute format('create or replace view %s with (security_invoker = %s) as select %s from %s; %s',
            view_name, is_invoker::text, planned.columns, table_name, saved_grants);
        if planned.name <> 'aggregate_states' and query_role is not null and (planned.old_view is null or has_grants is not true) then
            execute format('grant usage on schema %I to freshet_query; grant select on %s to freshet_query', views, view_name);
        end if;
        continue when not is_invoker;

        -- The view of a SQL projection reads a table that is not published itself.
        for base in
            select oid::regclass as name, relkind, relrowsecurity from pg_class
            where oid = table_name::regclass or reads_rows and relnamespace = quote_ident(tables)::regnamespace and oid in (
                select refobjid from pg_rewrite r join pg_depend on (classid, objid, refclassid) = (r.tableoid, r.oid, 'pg_class'::regclass)
                where ev_class = table_name::regclass)
        loop
            if base.relkind = 'v' then
                execute format('alter view %s set (security_invoker = true)', base.name);
            elsif not base.relrowsecurity then
                -- Row-level security keeps the table's values out of pg_stats, where the grant below would show them.
                execute format('alter table %1$s enable row level security; create policy freshet_all_rows on %1$s using (true)', base.name);
            end if;
            -- Readers have no usage on the table's schema, so the view's own grants decide what they can read.
            execute format('grant select on %s to public', base.name);
        end loop;
    end loop;
end $publish$
