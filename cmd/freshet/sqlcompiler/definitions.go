package sqlcompiler

// objectsQuery lists each [catalogObject] that belongs to no extension.
const objectsQuery = `
	with types as (
		select oid, typarray, tableoid, typnamespace, typname from pg_type t
		where oid >= 16384 and (typtype in ('e', 'd', 'r') or (select relkind = 'c' from pg_class where oid = typrelid))
			and not exists (select from pg_depend where classid = t.tableoid and objid = t.oid and deptype = 'e')
	), objects (oid, catalog, namespace, name, kind, is_visible, has_namesake, operands) as (
		select oid, tableoid, pronamespace, proname, case prokind when 'a' then 'aggregate' else 'function' end, pg_function_is_visible(oid),
			exists (select from pg_proc other where other.proname = p.proname and other.pronamespace <> p.pronamespace), '{}'::oid[]
		from pg_proc p where oid >= 16384 and (prokind = 'a' or prokind = 'f' and prorettype <> 'trigger'::regtype
			and prolang <> (select oid from pg_language where lanname = 'internal'))
		union all
		select oid, tableoid, typnamespace, typname, 'type', pg_type_is_visible(oid), false, '{}' from types
		union all
		select oid, tableoid, collnamespace, collname, 'collation', pg_collation_is_visible(oid), false, '{}'
		from pg_collation where oid >= 16384 and collnamespace <> 'pg_catalog'::regnamespace
		union all
		select oid, tableoid, oprnamespace, oprname, 'operator', true, false, array[oprleft, oprright]
		from pg_operator where oid >= 16384 and oprcode <> 0 and pg_operator_is_visible(oid)
		union all
		select oid, tableoid, 'pg_catalog'::regnamespace, '', 'cast', false, false, array[castsource, casttarget]
		from pg_cast c where oid >= 16384 and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'i')
	)
	select o.oid, nspname, name, kind, is_visible, has_namesake, array(select t.oid from types t where array[t.oid, typarray] && operands)
	from objects o join pg_namespace n on n.oid = namespace
	where not exists (select from pg_depend where classid = catalog and objid = o.oid and deptype = 'e')
		and not exists ( -- an operand of a table's type, or of one that is written in C, cannot occur
			select from unnest(operands) operand where operand >= 16384 and not exists (select from types t where operand in (t.oid, typarray))
				and not exists (select from pg_depend where classid = 'pg_type'::regclass and objid = operand and deptype = 'e'))
	order by (pg_identify_object(catalog, o.oid, 0)).identity collate "C", kind`

// definitionQueries return the DDL of an object, and the reason why a copy would behave differently, if any. Domains lose
// their constraints: the write database has checked the values, and rows that predate a NOT VALID constraint must be mirrored too.
var definitionQueries = map[string]string{
	"function": `
		select pg_get_functiondef(oid), case when pg_function_is_visible(oid) and exists (
			select from pg_proc where (proname, proargtypes) = (p.proname, p.proargtypes) and pronamespace = 'pg_catalog'::regnamespace
		) then 'search_path makes it hide a built-in function' else '' end
		from pg_proc p where oid = $1`,
	"type": `
		select case typtype
			when 'e' then format('create type %s as enum (%s)', identity,
				(select string_agg(quote_literal(enumlabel), ', ' order by enumsortorder) from pg_enum where enumtypid = t.oid))
			when 'd' then format('create domain %s as %s', identity, format_type(typbasetype, typtypmod))
				|| case when typcollation in (0, 100) then '' else ' collate ' || typcollation::regcollation end
			when 'r' then (select format('create type %s as range (subtype = %s, subtype_opclass = %I', identity, rngsubtype::regtype, opcname)
				|| case when rngcollation in (0, 100) then '' else ', collation = ' || rngcollation::regcollation end || ')'
				from pg_range join pg_opclass c on c.oid = rngsubopc where rngtypid = t.oid)
			else format('create type %s as (%s)', identity, (
				select string_agg(format('%I %s', attname, format_type(atttypid, atttypmod))
					|| case when attcollation in (0, 100) then '' else ' collate ' || attcollation::regcollation end, ', ' order by attnum)
				from pg_attribute where attrelid = typrelid and not attisdropped))
			end, case when exists (select from pg_opclass where opcintype = t.oid and opcdefault) then 'it has its own operator class' else '' end
		from pg_type t, pg_identify_object(t.tableoid, t.oid, 0) where oid = $1`,
	"aggregate": `
		select format('create aggregate %s.%I (%s) (%s)', pronamespace::regnamespace, proname, coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'),
			concat_ws(', ', 'sfunc = ' || aggtransfn, 'stype = ' || aggtranstype::regtype, 'finalfunc = ' || nullif(aggfinalfn::oid, 0)::regproc,
				case when aggfinalextra then 'finalfunc_extra' end, 'initcond = ' || quote_literal(agginitval),
				case when aggkind = 'h' then 'hypothetical' end)), ''
		from pg_aggregate join pg_proc p on p.oid = aggfnoid where p.oid = $1`,
	"operator": `
		select format('create operator %s (%s)', oprname,
			concat_ws(', ', 'function = ' || oprcode, 'leftarg = ' || nullif(oprleft, 0)::regtype, 'rightarg = ' || oprright::regtype)),
			case when exists (
				select from pg_operator where (oprname, oprleft, oprright) = (o.oprname, o.oprleft, o.oprright) and oprnamespace = 'pg_catalog'::regnamespace
			) then 'search_path makes it hide a built-in operator' else '' end
		from pg_operator o where oid = $1`,
	"cast": `
		select format('create cast (%s as %s) %s %s', castsource::regtype, casttarget::regtype,
			case castmethod when 'f' then 'with function ' || castfunc::regprocedure when 'i' then 'with inout' else 'without function' end,
			case castcontext when 'i' then 'as implicit' when 'a' then 'as assignment' end), ''
		from pg_cast where oid = $1`,
	// The names of pg_collation's columns vary with the major version.
	"collation": `
		select format('create collation %s.%I (%s)', collnamespace::regnamespace, collname, concat_ws(', ',
			'provider = ' || case collprovider when 'i' then 'icu' when 'b' then 'builtin' else 'libc' end, 'deterministic = ' || collisdeterministic,
			'lc_collate = ' || quote_literal(collcollate), 'lc_ctype = ' || quote_literal(collctype),
			'locale = ' || quote_literal(coalesce(fields ->> 'colliculocale', fields ->> 'colllocale')), 'rules = ' || quote_literal(fields ->> 'collicurules'))), ''
		from pg_collation c, to_jsonb(c) fields where oid = $1`,
}

// builtinCastsQuery lists each [builtinCast].
const builtinCastsQuery = `
	select castsource::regtype::text, casttarget::regtype::text, typname, castfunc::regproc::text from pg_cast c join pg_type t on t.oid = casttarget
	where c.oid >= 16384 and castmethod = 'f' and castsource < 16384 and casttarget < 16384
		and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'e')
	order by 1, 2`
