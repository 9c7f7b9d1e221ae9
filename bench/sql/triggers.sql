-- The summary tables' maintenance. It handles only the three changes that the workload makes. Rows of daily_revenue are
-- locked last and in key order, which keeps those locks short and avoids deadlocks.

create function add_order_lines() returns trigger language plpgsql as $$
begin
    -- The share locks order this transaction with a concurrent rename or move, which would otherwise miss these lines.
    with lines as (
        select l.order_id, l.line_number, o.order_date, o.customer_id, c.name as customer_name, l.product_id,
            p.name as product_name, l.quantity, l.unit_price, p.category_id
        from new_lines l join orders o using (order_id) join customers c using (customer_id) join products p using (product_id)
        for share of c, p
    ), details as (
        insert into bench.order_details
        select order_id, line_number, order_date, customer_id, customer_name, product_id, product_name, quantity, unit_price from lines
    )
    insert into bench.daily_revenue as r
    select g.name, l.order_date, count(*), sum(l.quantity * l.unit_price)
    from lines l join categories g using (category_id) group by 1, 2 order by 1, 2
    on conflict (category, order_date) do update set line_count = r.line_count + excluded.line_count, revenue = r.revenue + excluded.revenue;
    return null;
end $$;
create trigger add_order_lines after insert on order_lines
    referencing new table as new_lines for each statement execute function add_order_lines();

create function rename_customer() returns trigger language plpgsql as $$
begin
    update bench.order_details d set customer_name = new.name from orders o where o.customer_id = new.customer_id and d.order_id = o.order_id;
    return null;
end $$;
create trigger rename_customer after update of name on customers for each row execute function rename_customer();

create function move_product() returns trigger language plpgsql as $$
begin
    insert into bench.daily_revenue as r
    select g.name, moved.order_date, signs.sign * moved.line_count, signs.sign * moved.revenue
    from (
        select o.order_date, count(*) as line_count, sum(l.quantity * l.unit_price) as revenue
        from order_lines l join orders o using (order_id) where l.product_id = new.product_id group by 1
    ) as moved, (values (old.category_id, -1), (new.category_id, 1)) as signs (category_id, sign) join categories g using (category_id)
    order by 1, 2
    on conflict (category, order_date) do update set line_count = r.line_count + excluded.line_count, revenue = r.revenue + excluded.revenue;
    delete from bench.daily_revenue where line_count = 0 and category = (select name from categories where category_id = old.category_id);
    return null;
end $$;
create trigger move_product after update of category_id on products
    for each row when (old.category_id <> new.category_id) execute function move_product();
