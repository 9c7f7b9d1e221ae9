-- Moves this database's grants from each freshet_* role to the deployment's own, where that exists. The setting
-- freshet.deployment holds FRESHET_NAME.
do $$
declare
    transferred record;
    affected_role name;
begin
    for transferred in
        with roles as (
            select shared.oid::regrole as shared_role, own.oid::regrole as own_role
            from unnest(array['command', 'debezium', 'projector', 'query', 'monitor']) as purpose
            join pg_roles shared on shared.rolname = 'freshet_' || purpose
            join pg_roles own on own.rolname = current_setting('freshet.deployment') || '_' || purpose and own.oid <> shared.oid
            where not (purpose = 'debezium' and shared.rolcanlogin) -- the connector's default user
        ), objects (object, columns, owner, acl) as (
            select case relkind when 'S' then 'sequence ' else 'table ' end || oid::regclass, '', relowner, relacl from pg_class
            union all select 'table ' || attrelid::regclass, format('(%I)', attname), relowner, attacl
                from pg_attribute join pg_class c on c.oid = attrelid where attacl is not null and not attisdropped
            union all select format('schema %I', nspname), '', nspowner, nspacl from pg_namespace
            union all select 'routine ' || oid::regprocedure, '', proowner, proacl from pg_proc where proacl is not null
            union all select format('database %I', datname), '', datdba, datacl from pg_database where datname = current_database()
        )
        select * from objects, aclexplode(acl) join roles on grantee = shared_role where grantee <> owner and pg_has_role(owner, 'usage')
    loop
        select min(usename) into affected_role from pg_stat_activity
        where datname = current_database() and pg_has_role(usesysid, transferred.shared_role, 'usage') and not pg_has_role(usesysid, transferred.own_role, 'usage');
        if affected_role is not null then
            raise '% is connected, and would lose the rights that move from % to %; first run: grant % to %',
                affected_role, transferred.shared_role, transferred.own_role, transferred.own_role, quote_ident(affected_role);
        end if;
        execute format('grant %1$s %2$s on %3$s to %4$s; revoke %1$s %2$s on %3$s from %5$s',
            transferred.privilege_type, transferred.columns, transferred.object, transferred.own_role, transferred.shared_role);
    end loop;
end $$
