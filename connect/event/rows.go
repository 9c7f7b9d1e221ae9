package event

// RowsType is the aggregate type that is reserved for the row changes that SQL projections read. Its topic has those of
// all captured tables, and each of its aggregates is one transaction, whose id is the transaction id.
const RowsType = "freshet_rows"
