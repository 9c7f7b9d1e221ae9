-- The views use every column, so copying the tables copies what Freshet captures.
create table categories (category_id int not null, name text not null);
create table products (product_id int not null, category_id int not null, name text not null);
create table customers (customer_id int not null, name text not null);
create table orders (order_id bigint not null, customer_id int not null, order_date date not null);
create table order_lines (
    order_id    bigint         not null,
    line_number int            not null,
    product_id  int            not null,
    quantity    int            not null,
    unit_price  numeric(10, 2) not null
);
