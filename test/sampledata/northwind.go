package sampledata

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

// LoadNorthwind loads Northwind into an empty schema, and returns four reports.
func LoadNorthwind(t *testing.T, conn *pgx.Conn, schema string) []View {
	execSQL(t, conn, "set search_path = "+schema+";"+readDataFile(t, "FRESHET_SHARED_DATA", "northwind/northwind.sql")+"; reset all; analyze")
	views := []View{
		{Name: "order_list", Query: `select o.order_id, o.order_date, o.customer_id, c.company_name, sum(d.quantity * d.unit_price::numeric) as total
			from public.orders o left join public.customers c using (customer_id) left join public.order_details d using (order_id) group by o.order_id, c.company_name`},
		{Name: "category_revenue", Query: `select category_name, date_trunc('month', order_date) as month, sum(quantity * d.unit_price::numeric * (1 - discount::numeric)), count(*)
			from public.order_details d join public.orders using (order_id) join public.products using (product_id) join public.categories using (category_id) group by 1, 2`},
		{Name: "customer_summary", Query: `select c.customer_id, company_name, count(order_id), min(order_date), max(freight)
			from public.customers c left join public.orders o using (customer_id) group by c.customer_id`},
		{Name: "managers", Query: `select e.last_name, m.last_name as manager, (select count(*) from public.orders where employee_id = e.employee_id), e.photo
			from public.employees e left join public.employees m on m.employee_id = e.reports_to`},
	}
	for i := range views {
		views[i].Query = replaceSchema(views[i].Query, schema)
	}
	return views
}
