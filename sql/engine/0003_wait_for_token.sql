-- +goose Up
-- Decodes a consistency token as event.ParseToken does. unix_micros is the stamp's time.
-- +goose StatementBegin
create or replace function freshet.parse_token(token text, out aggregate_type text, out aggregate_id text, out version bigint, out unix_micros bigint)
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    is_format_2 constant boolean := starts_with(token, '2.');
    encoded constant text := case when is_format_2 then substr(token, 3) else translate(token, E'\r\n', '') end;
    nul constant bytea := decode('00', 'hex');
    raw bytea;
    names bytea; -- type, NUL, id
    stamp bytea;
    is_valid boolean;
begin
    raw := decode(translate(encoded, '-_', '+/') || repeat('=', -length(encoded) & 3), 'base64');
    if is_format_2 then
        names := substr(raw, 1, length(raw) - 23);
        stamp := substr(raw, length(raw) - 21, 16);
        is_valid := raw = names || nul || stamp || substr(sha256(names || nul || stamp), 1, 6);
    else
        names := substr(raw, 18);
        stamp := substr(raw, 2, 16);
        is_valid := get_byte(raw, 0) = 1;
    end if;
    aggregate_type := convert_from(substr(names, 1, position(nul in names) - 1), 'UTF8');
    aggregate_id := convert_from(substr(names, position(nul in names) + 1), 'UTF8');
    version := ('x' || encode(substr(stamp, 1, 8), 'hex'))::bit(64)::bigint;
    unix_micros := ('x' || encode(substr(stamp, 9), 'hex'))::bit(64)::bigint;
    if not (is_valid and octet_length(token) <= 800 and translate(encode(raw, 'base64'), E'+/=\n', '-_') = encoded
        and aggregate_type ~ '^[a-z][a-z0-9_]*$' and length(aggregate_type) <= 40 and octet_length(aggregate_id) between 1 and 512
        and version >= 1 and unix_micros between 0 and 253402300799999999) -- the end of the year 9999
    then
        raise data_exception;
    end if;
exception when data_exception or array_subscript_error then
    raise invalid_parameter_value using message = format('token %L is not a consistency token', left(token, 100)),
        hint = 'Pass the unchanged result of freshet.get_token() or of a command.';
end $$;
-- +goose StatementEnd

-- Returns once the caller's next statement includes token. It has the rules of the Go package queryapi/fresh, whose
-- type auditWait explains those for an audit.
-- +goose StatementBegin
create or replace function freshet.wait_for_token(projection text, token text, timeout interval default '5 s') returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    deadline constant timestamptz := clock_timestamp() + timeout;
    parsed record;
    served record;
    is_rows_token boolean;
    -- The sum of the sleeps is a lower bound of the elapsed time that no clock step changes.
    slept interval := '0';
    delay interval;
    arrived_at timestamptz;
    previous_clock timestamptz;
    previous_as_of timestamptz;
    advance_count integer;
begin
    if projection is null or token is null or timeout is null then
        raise null_value_not_allowed using message = format('%s must not be null',
            case when projection is null then 'projection' when token is null then 'token' else 'timeout' end);
    elsif timeout < '0' then
        raise invalid_parameter_value using message = format('timeout must not be negative, but is %s', timeout);
    elsif current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
        raise invalid_transaction_state using
            message = format('freshet.wait_for_token needs isolation level READ COMMITTED, not %s', upper(current_setting('transaction_isolation'))),
            hint = 'This transaction keeps its snapshot. Call the function before it begins.';
    end if;
    parsed := freshet.parse_token(token);
    is_rows_token := parsed.aggregate_type = 'freshet_rows';

    loop
        begin
            execute format($query$
                select aggregate_types, fresh_as_of, clock_timestamp() as clock, exists (
                    select from %1$I.read_stamps($1, array[$2]) where version >= $3 and extract(epoch from occurred_at) * 1000000 >= $4) as has_stamp
                from (select) as one left join %1$I.freshness on true$query$, projection)
            into served using parsed.aggregate_type, parsed.aggregate_id, parsed.version, parsed.unix_micros;
            -- Rolling the block back releases its locks, which would otherwise block a cutover until the transaction ends.
            raise sqlstate 'FR000';
        exception
            when sqlstate 'FR000' then null;
            when undefined_table or invalid_schema_name or undefined_function or syntax_error then
                raise undefined_object using message = format('projection %L does not exist in this database, or has not been built yet', projection);
            when insufficient_privilege then
                raise insufficient_privilege using message = format('role %I may not wait for projection %L: %s', current_user, projection, sqlerrm),
                    hint = format('It needs USAGE on the schema %1$I, and SELECT on %1$I.freshness.', projection);
        end;

        if previous_clock is null or served.clock < previous_clock then
            arrived_at := served.clock;
            advance_count := 0;
        elsif served.fresh_as_of > previous_as_of then
            advance_count := advance_count + 1;
        end if;
        previous_clock := served.clock;
        previous_as_of := served.fresh_as_of;

        if is_rows_token <> ('freshet_rows' = any(served.aggregate_types)) or is_rows_token and parsed.aggregate_id = '0' then
            exit when advance_count >= 2 and served.fresh_as_of between greatest(arrived_at, served.clock - slept) and served.clock;
        else
            -- aggregate_types is null, and no token passes, after the read model was truncated.
            exit when served.aggregate_types is not null and (served.has_stamp or parsed.aggregate_type <> all(served.aggregate_types));
        end if;

        if served.clock >= deadline or slept >= timeout then
            raise object_not_in_prerequisite_state using message = format('projection %L did not include the token within the timeout of %s', projection, timeout),
                hint = 'Call the function again. "freshet status" reports the cause of a delay.';
        end if;
        -- pg_sleep rounds up to whole milliseconds.
        delay := least(greatest(date_trunc('milliseconds', slept / 10), '1 ms'), '20 ms');
        perform pg_sleep(extract(epoch from delay));
        slept := slept + delay;
    end loop;
end $$;
-- +goose StatementEnd

-- Both functions run as their caller, and no table of the schema is granted to public.
grant usage on schema freshet to public;
grant execute on function freshet.parse_token(text), freshet.wait_for_token(text, text, interval) to public;
