// Package sqlprogram runs a compiled SQL projection in the read database. Package sqlcompiler produces the [Program], and
// describes its SQL.
//
//	generation := Generation{program, "shop_1"}
//	err = generation.Install(ctx, readTx)
//	result, err := generation.Load(ctx, snapshotTx, readTx, relations)
//	result, err = generation.Maintain(ctx, readTx, images)     // one statement
//	comparer, err := generation.BeginComparison(ctx, readTx)   // sources with mirrors
//	verifications, err := generation.Verify(ctx, readTx)       // views with mirrors
package sqlprogram
