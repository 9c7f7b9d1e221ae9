-- The format arguments are the numbers of orders, customers, products, categories, and lines in an order.
insert into categories select n, 'Category ' || n from generate_series(1, %[4]d) as n;
insert into products select n, 1 + mod(n, %[4]d), 'Product ' || n from generate_series(1, %[3]d) as n;
insert into customers select n, 'Customer ' || n from generate_series(1, %[2]d) as n;

select setseed(0);
insert into orders
select n, 1 + floor(random() * %[2]d), date '2025-01-01' + ((n - 1) * 365::bigint / %[1]d)::int from generate_series(1, %[1]d) as n;
insert into order_lines
select 1 + n / %[5]d, 1 + mod(n, %[5]d), 1 + floor(random() * %[3]d), 1 + floor(random() * 5), (100 + floor(random() * 9900)) / 100
from (select generate_series(0, %[1]d * %[5]d - 1) as n) as numbers;

alter table categories add primary key (category_id);
alter table products add primary key (product_id), add foreign key (category_id) references categories;
alter table customers add primary key (customer_id);
alter table orders add primary key (order_id), add foreign key (customer_id) references customers;
alter table order_lines add primary key (order_id, line_number), add foreign key (order_id) references orders,
    add foreign key (product_id) references products;

-- The rivals need these for a renamed customer and a moved product.
create index on orders (customer_id);
create index on order_lines (product_id);
create index on products (category_id);
