create table orders (
    order_id    text collate "C" primary key,
    version     bigint not null,
    status      text collate "C" not null,
    customer_id text collate "C",
    currency    text collate "C" not null,
    country     text collate "C",
    placed_at   timestamptz not null,
    total       bigint not null,
    lines       json compression lz4 not null,
    history     json compression lz4 not null
);
-- The columns after order_id let a list check its other filters without reading the table.
create index on orders (status, placed_at, order_id);
create index on orders (country, placed_at, order_id, status) where country is not null;
create index on orders (customer_id, placed_at, order_id, status, country) where customer_id is not null;

-- Every order by time, with numbers that stand for its SKUs, words, customer, country and period. Apart from orders,
-- so that a change of status writes neither index again.
create table order_terms (
    placed_at timestamptz,
    order_id  text collate "C",
    terms     bigint[] not null,
    primary key (placed_at, order_id)
);
-- Every search reads the whole pending list, while a shorter one is merged more often.
create index on order_terms using gin (terms) with (gin_pending_list_limit = 2048);

-- Sums are numeric because they can pass 64 bits.
create table daily_sales (
    day      date,
    currency text collate "C",
    orders   bigint  not null,
    revenue  numeric not null,
    primary key (day, currency)
) with (fillfactor = 50);

create table customer_sales (
    customer_id text collate "C",
    currency    text collate "C",
    orders      bigint  not null,
    revenue     numeric not null,
    primary key (customer_id, currency)
);
create index on customer_sales (currency, revenue desc, customer_id);

create table product_sales (
    sku      text collate "C",
    currency text collate "C",
    quantity numeric not null,
    revenue  numeric not null,
    primary key (sku, currency)
);
create index on product_sales (currency, revenue desc, sku);
