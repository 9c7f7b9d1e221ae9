-- One JSON object for each published view of a SQL projection that the current role may read. It locks no view.
with recursive published as (
    select distinct v.oid, n.oid as schema_oid, n.nspname, v.relname, generation.oid as generation_oid, r.oid || '/' || r.xmin as version
    from pg_class state
    join pg_namespace generation on generation.oid = state.relnamespace
    join pg_namespace n on n.nspname = substring(generation.nspname from '^(.*)_g[0-9]+$')
    join pg_class v on v.relnamespace = n.oid and v.relkind = 'v' and v.relname not in ('aggregate_states', 'freshness')
    join pg_rewrite r on r.ev_class = v.oid
    join pg_depend d on (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
    join pg_class base on base.oid = d.refobjid and base.relnamespace = generation.oid and base.relname = v.relname
    where state.relname = '$engine_state'
), beneath (view_oid, oid, depth) as (
    -- Depth 1 is the generation's view. Only that of a materialized view reads a table directly.
    select oid, oid, 0 from published
    union
    select view_oid, d.refobjid, least(depth + 1, 3) from beneath b
    join pg_rewrite r on r.ev_class = b.oid
    join pg_depend d on (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass) and d.refobjid <> b.oid
), tables as (
    select view_oid, c.oid, depth, c.relrowsecurity and exists (select from pg_policy where polrelid = c.oid and polname <> 'freshet_all_rows') as has_policy
    from beneath join pg_class c using (oid) where relkind <> 'v'
)
select json_build_object(
    'Projection', nspname, 'Name', relname, 'Version', version,
    -- Privilege functions see a later catalog than this query's snapshot.
    'IsDropped', has_any_column_privilege(p.oid, 'select') is null,
    'IsMaterialized', is_materialized, 'HasPolicy', has_policy, 'BypassesPolicy', bypasses_policy,
    'Settings', (
        select jsonb_object_agg(option_name, option_value) from pg_proc, pg_options_to_table(proconfig)
        where proname = '$maintain' and pronamespace = generation_oid
            and option_name in ('TimeZone', 'lc_monetary', 'lc_numeric', 'lc_time', 'default_text_search_config')),
    'ExtensionSchemas', array(select distinct n.nspname from pg_extension join pg_namespace n on n.oid = extnamespace order by 1),
    'Columns', array(
        select json_build_object(
            'Name', attname, 'Type', regexp_replace(format_type(atttypid, atttypmod), '^' || nspname || '_g[0-9]+\.', ''),
            'BaseType', t.typname, 'Category', t.typcategory, 'IsFixedSize', t.typlen > 0,
            'IsOrderable', t.typtype in ('r', 'm') or t.typtype = 'e' and t.oid = atttypid or exists (
                select from pg_type element
                where element.oid = case t.typcategory when 'A' then t.typelem else t.oid end and (
                    element.typname in ('varchar', 'cidr') or t.typcategory = 'A' and element.typtype = 'e' or exists (
                        select from pg_opclass join pg_am am on am.oid = opcmethod where amname = 'btree' and opcdefault and opcintype = element.oid))),
            'HasCanonicalText', not exists (select from pg_collation where oid = attcollation and not collisdeterministic) and (
                t.typtype = 'e' or t.typname in ('numeric', 'bpchar') and atttypmod >= 0
                or t.typname in ('bool', 'int2', 'int4', 'int8', 'text', 'varchar', 'uuid', 'date', 'timestamp', 'timestamptz')))
        from pg_attribute, lateral (
            with recursive domains as (
                select oid, typname, typtype, typcategory, typlen, typelem, typbasetype from pg_type where oid = atttypid
                union all
                select b.oid, b.typname, b.typtype, b.typcategory, b.typlen, b.typelem, b.typbasetype from domains d join pg_type b on b.oid = d.typbasetype)
            select * from domains where typtype <> 'd') as t
        where attrelid = p.oid and attnum > 0 and has_column_privilege(p.oid, attnum, 'select') is not false order by attnum),
    'Indexes', array(
        select json_build_object('IsUnique', indisunique, 'Keys', array(
            -- Column is null for an expression, and for a column that the index sorts unlike ORDER BY.
            select json_build_object('c', case when opcdefault and indcollation[i] = attcollation then attname end,
                'd', indoption[i] & 1 <> 0, 'n', indoption[i] & 2 <> 0)
            from generate_series(0, indnkeyatts - 1) as i join pg_opclass o on o.oid = indclass[i]
            left join pg_attribute on (attrelid, attnum) = (indrelid, indkey[i]) order by i))
        from pg_index join pg_class c on c.oid = indexrelid join pg_am am on am.oid = relam
        where indrelid = any (table_oids) and amname = 'btree' and indisvalid and indpred is null order by indexrelid))
from published p, lateral (
    select array_agg(oid) as table_oids, bool_or(depth = 2) as is_materialized, bool_and(has_policy) as has_policy,
        bool_or(has_policy and not row_security_active(oid)) as bypasses_policy
    from tables where view_oid = p.oid) as summary
where has_schema_privilege(schema_oid, 'usage') is not false and has_any_column_privilege(p.oid, 'select') is not false
order by nspname, relname
