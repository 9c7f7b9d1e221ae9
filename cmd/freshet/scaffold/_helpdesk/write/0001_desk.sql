-- +goose Up
create table customers (
    id   text primary key,
    name text not null
);

create table tickets (
    id          text primary key,
    customer_id text    not null references customers,
    title       text    not null,
    open        boolean not null
);
