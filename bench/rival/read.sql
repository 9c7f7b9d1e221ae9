-- Freshet's own read tables follow this.
create schema orders;

create table inbox_messages (
    event_id   uuid primary key,
    applied_at timestamptz not null default now()
);

create function out_of_order(order_id text, version bigint) returns void language plpgsql as $$
begin
    raise 'version % of order % is out of order', version, order_id;
end $$;
