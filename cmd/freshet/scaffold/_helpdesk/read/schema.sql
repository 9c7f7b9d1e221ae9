-- Read tables are never migrated: change this file and raise the projection's Version.
-- No foreign key joins them, because a ticket may arrive before its customer.
create table customers (
    id   text primary key,
    name text not null
);

create table tickets (
    id          text primary key,
    customer_id text    not null,
    title       text    not null,
    open        boolean not null
);

create table workload (
    customer_id  text primary key,
    open_tickets bigint not null
);
