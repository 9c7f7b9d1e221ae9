// Package sqlcompiler compiles a file of SELECT statements over the write database into SQL that keeps their results current
// in the read database. PostgreSQL resolves every name and evaluates every expression; this package only rearranges queries.
// Package sqlprogram runs the result.
//
//	file, err := Parse("shop.sql", content)
//	program, err := Compile(ctx, writeDB, scratchTx, file)     // changes nothing
//
// # Compilation
//
// The importer recreates the source tables, empty, in a scratch schema, with the user-defined objects that the file
// names, and inlines source views. There PostgreSQL creates each view. Its catalog then says which columns and functions the view
// uses, and pg_get_viewdef prints it with every column qualified, every cast explicit, and no alias that hides another.
// The planner splits that query into stages, from the last operation of its evaluation to the first. If it cannot, the view
// is one stage that every change recomputes.
//
// # Stages
//
// A relation is a table that holds a multiset: the mirror of a source table, or a stage. A view's table is its last stage.
//
//   - A linear stage is a UNION ALL of inner joins of distinct relations. Its change is each input's change joined with the others.
//   - A counter stage has such an input too, but stores only counts and sums, by group and numeric scale. A keyed stage above it
//     combines a group's few rows, and looks up min and max in an index of the input, which is then stored.
//   - A keyed stage is any query, partitioned by a hash of columns of one FROM item, the anchor. It recomputes the affected
//     partitions. That covers outer joins, correlated subqueries, windows, DISTINCT ON and the other aggregates.
//
// DISTINCT and set operations are rewritten to GROUP BY. Uncorrelated subqueries and shared CTEs become stages. A full join,
// or an outer join with many matches for a row, becomes the UNION ALL of its matches and an anti join.
//
// # Key propagation
//
// An equality is an edge from X to Y if a row of X can only affect results whose row of Y satisfies it. In WHERE and inner joins
// that holds both ways. In an outer join it holds from the null-extended side only, and in a subquery from the inside out only.
// Old and new rows follow a shortest path of edges to the anchor, whose hash is an affected key. A change with no path
// recomputes the stage.
//
// # Maintenance
//
// Relations take one step each, in dependency order, if an input changed. A step is one statement. It nets signed rows by
// their text, unless all are inserts, and applies that difference to the table. Its feeds then append to each consumer's
// delta: a table of signed rows, or an array of keys. The invariants:
//
//  1. A linear or counter stage plus its delta equals its query over the tables as they are now. So a feed joins with
//     current tables, whether or not those have taken their step, and no old state is needed.
//  2. A keyed stage equals its query, except for the keys in its delta. Extra keys are harmless.
//  3. A step passes on only what differs, so propagation ends where a change has no effect.
//  4. Delta tables are empty between transactions.
//
// # Failure
//
// Any data error rolls the steps back. The mirrors are then updated alone, and the views that read them are marked stale and
// recomputed: by stages, or else by their plain query, since a stage can fail on a row that the query discards. If that fails too,
// all views keep their last good state and the error is stored. Stale views accumulate. A later change to the failed view's
// sources runs its query without storing the result, and once that succeeds, all of them are recomputed.
// A batch with more images than its mirror has rows recomputes the same way.
package sqlcompiler
