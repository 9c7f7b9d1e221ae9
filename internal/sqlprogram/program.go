package sqlprogram

// Program is a compiled projection file. It is JSON-serializable, names no schema of the read database but those of
// extensions, and is the same for the same file, source definitions and PostgreSQL major version.
type Program struct {
	Name string `json:"name"`
	// Fingerprint is a hash of every other field.
	Fingerprint string   `json:"fingerprint"`
	Sources     []Source `json:"sources"`
	Views       []View   `json:"views"`
	// Dependencies are the objects of the write database whose definitions were copied, sorted.
	Dependencies []Dependency `json:"dependencies"`
	// Settings are the parameters under which every statement runs.
	Settings map[string]string `json:"settings"`
	// ExtensionSchemas follow the generation's schema in search_path.
	ExtensionSchemas []string `json:"extensionSchemas"`
	// SchemaSQL creates the generation's objects, except for indexes.
	SchemaSQL []string `json:"schemaSql"`
	// LoadSteps run in order after the sources are copied.
	LoadSteps []LoadStep `json:"loadSteps"`
}

// Dependency is an object of the write database.
type Dependency struct {
	// Kind is "view" (which may be materialized), "function", "aggregate" or "type".
	Kind string `json:"kind"`
	// Identity is schema-qualified input for regclass, regprocedure (functions and aggregates) or regtype.
	Identity string `json:"identity"`
}

// Source is a table of the write database whose changes must be captured.
type Source struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
	// IncludesDescendants is true if the rows of partitions or inheritance children belong to the source.
	IncludesDescendants bool `json:"includesDescendants"`
	// Columns are the primary key's and those that a view uses, in the table's order.
	Columns []Column `json:"columns"`
	// PrimaryKey is empty if the table has none, or if it is deferrable or does not span the descendants.
	PrimaryKey []string `json:"primaryKey"`
	// Mirror is the relation in the generation's schema that has exactly Columns.
	Mirror string `json:"mirror"`
}

// Column has its type as the generation's schema spells it.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

func listNames(columns []Column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}

// View is a security_invoker view in the generation's schema.
type View struct {
	Name    string   `json:"name"`
	Columns []Column `json:"columns"`
	// Table stores a materialized view, and has its indexes and policies. Readers need SELECT on it. It is empty for a plain view.
	Table     string `json:"table,omitempty"`
	HasPolicy bool   `json:"hasPolicy"`
	// Query is the view's SELECT over the mirrors and earlier views.
	Query string `json:"query,omitempty"`
	// Effects has an element for each source that a materialized view depends on.
	Effects []Effect `json:"effects,omitempty"`
	// Comparison is how [Generation.Verify] compares the view where SQL leaves the evaluation order open.
	Comparison Comparison `json:"comparison,omitzero"`
}

// Comparison has SQL expressions over a view's columns.
type Comparison struct {
	// Invariant is the same in every valid evaluation. It is empty if not even the row count is.
	Invariant string `json:"invariant,omitempty"`
	// Canonical rounds floats and sorts the contents of values that depend on the evaluation order.
	Canonical string `json:"canonical,omitempty"`
	// IsEdited holds for a row of the view's table that maintenance did not write. It is empty if nothing is open.
	IsEdited string `json:"isEdited,omitempty"`
}

// Effect says what one changed row of a source recomputes at most.
type Effect struct {
	// Source is an index into [Program].Sources.
	Source int    `json:"source"`
	Scope  Scope  `json:"scope"`
	Reason string `json:"reason"`
}

// Scope is the extent of a recomputation.
type Scope string

// The scopes, from the narrowest.
const (
	ScopeRows       Scope = "rows"
	ScopeGroup      Scope = "group"
	ScopeEverything Scope = "everything"
)

// LoadStep fills one table and indexes it.
type LoadStep struct {
	Table string `json:"table"`
	// CopyTarget is where COPY puts the rows of a mirror's source. It is empty for a stage.
	CopyTarget string `json:"copyTarget,omitempty"`
	// ComputeSQL is empty if CopyTarget is the table.
	ComputeSQL string   `json:"computeSql,omitempty"`
	IndexSQL   []string `json:"indexSql"`
}
