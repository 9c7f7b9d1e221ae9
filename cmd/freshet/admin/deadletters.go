package admin

import (
	"context"
	"fmt"
	"slices"

	"freshet.test/freshet/internal/readdb"
)

// ListDeadLetters returns the dead letters with the given ids, or all if ids is empty. An unknown id is an error.
func (o Operator) ListDeadLetters(ctx context.Context, ids []int64) ([]readdb.DeadLetter, error) {
	letters, err := readdb.ListDeadLetters(ctx, o.ReadDB, readdb.DeadLetterFilter{IDs: ids})
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if !slices.ContainsFunc(letters, func(l readdb.DeadLetter) bool { return l.ID == id }) {
			return nil, fmt.Errorf("there is no dead letter %d; see `freshet dlq list`", id)
		}
	}
	return letters, nil
}

// Resolution is the result of retrying or discarding dead letters.
type Resolution struct {
	Resolved int   `json:"resolved"`
	Reloaded int64 `json:"reloaded"`
	// Remaining holds the dead letters that were not resolved.
	Remaining []readdb.DeadLetter `json:"remaining"`
}

// ResolveDeadLetters retries or discards, depending on kind, the dead letters with the given ids, or all if ids is empty.
func (o Operator) ResolveDeadLetters(ctx context.Context, kind readdb.JobKind, ids []int64) (r Resolution, _ error) {
	letters, err := o.ListDeadLetters(ctx, ids)
	if err != nil || len(letters) == 0 {
		return r, err
	}
	ids, byProjection := nil, map[string][]int64{}
	for _, letter := range letters {
		ids, byProjection[letter.Projection] = append(ids, letter.ID), append(byProjection[letter.Projection], letter.ID)
	}
	for projection, projectionIDs := range byProjection {
		generations, err := o.listServingGenerations(ctx, projection)
		if err != nil {
			return r, err
		}
		result, err := o.runJob(ctx, generations[0], kind, readdb.JobRequest{DeadLetters: projectionIDs})
		if r.Reloaded += result.Reloaded; err != nil {
			return r, err
		}
	}
	r.Remaining, err = readdb.ListDeadLetters(ctx, o.ReadDB, readdb.DeadLetterFilter{IDs: ids})
	r.Resolved = len(letters) - len(r.Remaining)
	return r, err
}
