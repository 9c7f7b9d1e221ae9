package sampledata

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// tpchParameters has the value of :1, :2 and so on for each query template.
var tpchParameters = []string{
	"90", "15|BRASS|EUROPE", "BUILDING|1995-03-15", "1993-07-01", "ASIA|1994-01-01", "1994-01-01|0.06|24", "FRANCE|GERMANY",
	"BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", "green", "1993-10-01", "GERMANY|0.001", "MAIL|SHIP|1994-01-01", "special|requests", "1995-09-01",
	"1996-01-01", "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", "Brand#23|MED BAG", "250", "Brand#12|Brand#23|Brand#34|1|10|20",
	"forest|1994-01-01|CANADA", "SAUDI ARABIA", "13|31|23|29|30|18|17",
}

// TPCHBulkChanges together change the result of every query. Most are so selective that a few random rows miss them.
var TPCHBulkChanges = []string{
	"update lineitem set l_quantity = l_quantity + 9, l_discount = 0.05, l_receiptdate = l_commitdate where l_linenumber = 2 and l_orderkey % 4 = 1",
	"delete from partsupp where ps_suppkey % 5 = 0; delete from orders where o_custkey % 20 = 1; update part set p_size = 3 where p_partkey % 9 = 0",
	"update supplier set s_nationkey = 3, s_comment = 'Customer Complaints' where s_suppkey % 9 = 1; delete from lineitem where l_partkey % 10 = 3",
	"update part set p_brand = 'Brand#34', p_container = 'LG BOX' where p_partkey % 9 = 0",
}

// LoadTPCH loads TPC-H into the current schema, and returns its 22 queries. FRESHET_TPCH_DATA is a directory with the output of
// `tpchgen-cli csv -s 0.01`, and the tpchgen crate's src/q_and_a/queries.rs.
func LoadTPCH(t *testing.T, conn *pgx.Conn) (views []View) {
	templates := regexp.MustCompile(`(?s)r#"(.*?);\s*"#`).FindAllStringSubmatch(readDataFile(t, "FRESHET_TPCH_DATA", "queries.rs"), -1)
	require.Len(t, templates, len(tpchParameters))
	for table, keyCount := range map[string]int{"region": 1, "nation": 1, "supplier": 1, "customer": 1, "part": 1, "partsupp": 2, "orders": 1, "lineitem": 4} {
		header, rows, _ := strings.Cut(readDataFile(t, "FRESHET_TPCH_DATA", table+".csv"), "\n")
		names := strings.Split(header, ",")
		var definitions []string
		for _, name := range names {
			sqlType := "text"
			for pattern, candidate := range map[string]string{"key|number|size|qty|shippriority": "integer", "price|bal|cost|quantity|discount|tax": "numeric(15,2)", "date": "date"} {
				if regexp.MustCompile("(" + pattern + ")$").MatchString(name) {
					sqlType = candidate
				}
			}
			definitions = append(definitions, name+" "+sqlType)
		}
		key := slices.Compact([]string{names[0], names[keyCount-1]})
		execSQL(t, conn, fmt.Sprintf("create table %s (%s, primary key (%s))", table, strings.Join(definitions, ", "), strings.Join(key, ", ")))
		copyRows(t, conn, "copy "+table+" from stdin (format csv)", rows)
	}
	execSQL(t, conn, "create index on lineitem (l_partkey); create index on orders (o_custkey); analyze")
	for i, template := range templates {
		sql := strings.ReplaceAll(strings.ReplaceAll(template[1], "revenue:s", "revenue"), "day (3)", "day")
		for number, value := range slices.Backward(strings.Split(tpchParameters[i], "|")) {
			sql = strings.ReplaceAll(sql, fmt.Sprint(":", number+1), value)
		}
		if statements := strings.Split(sql, ";"); len(statements) > 1 { // Q15 creates a view, queries it and drops it
			execSQL(t, conn, statements[0])
			sql = statements[1]
		}
		views = append(views, View{Name: fmt.Sprintf("q%02d", i+1), Query: sql})
	}
	return views
}
