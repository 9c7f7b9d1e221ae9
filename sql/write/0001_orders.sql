-- +goose Up
-- A deleted order keeps its row, emptied, so that its id stays taken.
create table orders (
    id          text collate "C" primary key,
    version     bigint not null,
    status      text   not null,
    customer_id text,
    currency    text,
    country     text,
    placed_at   timestamptz,
    lines       json compression lz4
) with (fillfactor = 85);

create table order_history (
    order_id text collate "C",
    version  bigint,
    type     text        not null,
    status   text        not null,
    at       timestamptz not null,
    primary key (order_id, version)
);

-- Both are read by key, so statistics from a large sample would be work for nothing.
alter table orders alter id set statistics 5, alter version set statistics 5, alter status set statistics 5,
    alter customer_id set statistics 5, alter currency set statistics 5, alter country set statistics 5,
    alter placed_at set statistics 5, alter lines set statistics 0;
alter table order_history alter order_id set statistics 5, alter version set statistics 0, alter type set statistics 0,
    alter status set statistics 0, alter at set statistics 0;

-- An answer is an event's version and time, or a refusal.
create table idempotency_keys (
    key          text collate "C" primary key,
    request_hash bytea not null,
    order_id     text  not null,
    version      bigint,
    occurred_at  timestamptz,
    refusal      text,
    created_at   timestamptz not null default now()
);
create index idempotency_keys_by_age on idempotency_keys (created_at);

-- +goose StatementBegin
create function raise_order_changed() returns bigint language plpgsql as $$
begin
    raise serialization_failure using message = 'an order is not as this command service left it; it will read the order and go on';
end $$;
-- +goose StatementEnd
