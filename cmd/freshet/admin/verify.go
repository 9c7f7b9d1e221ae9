package admin

import (
	"context"
	"fmt"

	"freshet.test/freshet/internal/readdb"
)

// Verification is the result of comparing one projection with the write model.
type Verification struct {
	Projection string `json:"projection"`
	// JobResult holds the findings before any repair.
	readdb.JobResult
	// Rebuilt is true if reloading aggregates did not remove the differences, so the tables were rebuilt.
	Rebuilt bool `json:"rebuilt"`
	// Remaining counts the differences that are left.
	Remaining int64 `json:"remaining"`
	// BlockingDeadLetters counts the dead letters that block an aggregate. Such an aggregate cannot be compared.
	BlockingDeadLetters int `json:"heldBack"`
	// ReadsRows is true for a SQL projection, whose counts are of source rows.
	ReadsRows bool `json:"-"`
}

// VerifyProjections compares the named projection with the write model, or every projection if projection is empty.
func (o Operator) VerifyProjections(ctx context.Context, projection string, repair bool) (verifications []Verification, _ error) {
	generations, err := o.listServingGenerations(ctx, projection)
	if err != nil {
		return nil, err
	}
	for _, g := range generations {
		result, err := o.runJob(ctx, g, readdb.Verify, readdb.JobRequest{Repair: repair})
		if err != nil {
			return verifications, err
		}
		v := Verification{Projection: g.Projection, JobResult: result, Remaining: result.Drift, ReadsRows: g.ReadsRows()}
		if result.Repair != nil {
			v.Rebuilt, v.Remaining, v.Repair = result.Repair.Rebuilt, result.Repair.Remaining, nil
		} else if repair && result.Drift > 0 {
			return append(verifications, v), fmt.Errorf("a projector of an earlier release reloaded the objects of %s without verifying the result; "+
				"run `freshet verify --repair` again, and upgrade the projectors if differences remain", g.Projection)
		}
		v.BlockingDeadLetters, err = o.countBlockingDeadLetters(ctx, g.Projection)
		if verifications = append(verifications, v); err != nil {
			return verifications, err
		}
	}
	return verifications, nil
}

func (o Operator) countBlockingDeadLetters(ctx context.Context, projection string) (count int, _ error) {
	letters, err := o.ListDeadLetters(ctx, nil)
	for _, l := range letters {
		if l.Projection == projection && (l.Version != nil || l.Waiting > 0) {
			count++
		}
	}
	return count, err
}
