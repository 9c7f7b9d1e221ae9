// Package grants declares the privileges of Freshet's roles. Migrations grant them, and `freshet doctor` checks them.
package grants

import (
	"fmt"
	"strings"
)

// ObjectKind is the type of a [Grant]'s object.
type ObjectKind string

// The object kinds. All but Table and Column are spelled as in a GRANT statement.
const (
	Database  ObjectKind = "database" // the current one, so the tables leave Object empty
	Schema    ObjectKind = "schema"
	AllTables ObjectKind = "all tables in schema"
	Table     ObjectKind = "table"
	Column    ObjectKind = "column"   // Object is TABLE.COLUMN
	Function  ObjectKind = "function" // Object includes the argument types
)

// Grant is the privileges of one role on one object.
type Grant struct {
	Role string
	// Privileges is separated by ", ". A [Column] has only one.
	Privileges string
	Kind       ObjectKind
	Object     string
}

// SplitPrivileges returns one grant for each privilege in grants.
func SplitPrivileges(grants []Grant) (split []Grant) {
	for _, g := range grants {
		for privilege := range strings.SplitSeq(g.Privileges, ", ") {
			split = append(split, Grant{g.Role, privilege, g.Kind, g.Object})
		}
	}
	return split
}

// FormatStatement returns g's GRANT statement. It quotes neither Role nor Object.
func (g Grant) FormatStatement() string {
	switch g.Kind {
	case Table:
		return fmt.Sprintf("grant %s on %s to %s", g.Privileges, g.Object, g.Role)
	case Column:
		table, column, _ := strings.CutLast(g.Object, ".")
		return fmt.Sprintf("grant %s (%s) on %s to %s", g.Privileges, column, table, g.Role)
	default:
		return fmt.Sprintf("grant %s on %s %s to %s", g.Privileges, g.Kind, g.Object, g.Role)
	}
}

// FormatScript returns a DO statement that issues grants, except those whose role does not exist.
func FormatScript(grants []Grant) string {
	var script strings.Builder
	for i, g := range grants {
		if i == 0 || grants[i-1].Role != g.Role {
			fmt.Fprintf(&script, "    if to_regrole('%s') is not null then\n", g.Role)
		}
		if g.Kind == Database {
			g.Object = "%I"
			fmt.Fprintf(&script, "        execute format('%s', current_database());\n", g.FormatStatement())
		} else {
			fmt.Fprintf(&script, "        %s;\n", g.FormatStatement())
		}
		if i == len(grants)-1 || grants[i+1].Role != g.Role {
			script.WriteString("    end if;\n")
		}
	}
	return "do $$\nbegin\n" + script.String() + "end $$;\n"
}
