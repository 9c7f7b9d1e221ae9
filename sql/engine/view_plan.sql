-- One row for each view that the schema freshet.projection has, or must have to serve the schema freshet.generation.
-- old_view is null for a new view, and columns for one to drop. must_drop is true if REPLACE cannot make the change.
with generation as (
    select c.* from pg_class c where relnamespace = quote_ident(current_setting('freshet.generation'))::regnamespace and relkind in ('r', 'p', 'v')
        -- A SQL projection's mirrors and stages are not published. Its file's views are the only ones that run as their caller.
        and (to_regclass(format('%I."$engine_state"', current_setting('freshet.generation'))) is null
            or relname in ('aggregate_states', 'freshness')
            or exists (select from pg_options_to_table(reloptions) where option_name = 'security_invoker' and option_value::boolean))
), expected as (
    select relname, string_agg(quote_ident(attname), ', ' order by attnum) as columns,
        array_agg((attname, atttypid, atttypmod, attcollation)::text order by attnum) as signature
    from generation g join pg_attribute on attrelid = g.oid and attnum > 0 and not attisdropped
    where relname <> 'inbox_messages'
        and (relname <> 'aggregate_states' or attname in ('aggregate_type', 'aggregate_id', 'version', 'occurred_at'))
        -- A parent's policies do not apply to a query on one of its partitions.
        and not exists (select from pg_partition_ancestors(g.oid) a join pg_class parent on parent.oid = a.relid
            where parent.oid <> g.oid and parent.relrowsecurity)
    group by relname
), existing as (
    select v.oid, relname, array(
        select (attname, atttypid, atttypmod, attcollation)::text from pg_attribute where attrelid = v.oid order by attnum) as signature
    from pg_class v
    where relnamespace = to_regnamespace(quote_ident(current_setting('freshet.projection'))) and relkind = 'v' and exists (
        select from pg_rewrite r join pg_depend d on (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
        join pg_class base on base.oid = d.refobjid join pg_namespace n on n.oid = base.relnamespace
        where ev_class = v.oid and base.relname = v.relname and nspname ~ ('^' || current_setting('freshet.projection') || '_g[0-9]+$'))
)
select relname::text as name, existing.oid as old_view, columns,
    existing.oid is not null and existing.signature is distinct from expected.signature[1:cardinality(existing.signature)] as must_drop
from expected full join existing using (relname)
