create table orders (
    id          text collate "C" primary key,
    version     bigint not null,
    status      text not null,
    customer_id text,
    currency    text not null,
    country     text,
    placed_at   timestamptz not null,
    lines       json compression lz4 not null
) with (fillfactor = 85);

create table outbox (
    id            uuid primary key,
    aggregatetype text not null,
    aggregateid   text not null,
    type          text not null,
    payload       text compression lz4 not null
);

create publication freshet_outbox for table outbox with (publish = 'insert');
grant select on outbox to freshet_debezium;
