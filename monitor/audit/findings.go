package audit

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

// Findings are the result of one scan of the outbox. They are stored as JSON.
type Findings struct {
	// MeasuredAt is when the scan started, on the read database's clock. StaleObjects and Oldest are exact as of then.
	MeasuredAt time.Time `json:"measuredAt"`
	// StaleObjects is nil unless every projection has a complete serving generation.
	StaleObjects *int64 `json:"staleObjects"`
	// StaleAfter is the freshness window that StaleObjects was counted with.
	StaleAfter time.Duration `json:"staleAfter"`
	// Oldest lists up to maxListedStaleObjects stale objects, oldest first.
	Oldest []StaleObject `json:"oldest"`
	// InboxRetention is the auditor's setting, for a projector that acquires the lease later.
	InboxRetention time.Duration `json:"inboxRetention"`
	// Pending counts the events that a serving generation lacks.
	Pending int64 `json:"pending"`
	// PendingTransactions is the part of Pending that is captured transactions. OldestTransactionAt is nil if the scan found none,
	// applied or not.
	PendingTransactions int64      `json:"pendingTransactions"`
	OldestTransactionAt *time.Time `json:"oldestTransactionAt"`
	// Lost counts the events that were resent and are not applied yet.
	Lost      int64      `json:"lost"`
	LostSince *time.Time `json:"lostSince"`
	// UnreadTypes have rows in the outbox and no projection.
	UnreadTypes []string `json:"unreadTypes"`
}

// addStaleObject keeps the oldest objects. Only each page is in order.
func (f *Findings) addStaleObject(object StaleObject) error {
	if i := sort.Search(len(f.Oldest), func(i int) bool { return f.Oldest[i].Since.After(object.Since) }); i < maxListedStaleObjects {
		f.Oldest = slices.Insert(f.Oldest[:min(len(f.Oldest), maxListedStaleObjects-1)], i, object)
	}
	return nil
}

func (f *Findings) addTransactionPage(p *page) {
	if len(p.Rows) > 0 && (f.OldestTransactionAt == nil || p.Rows[0].OccurredAt.Before(*f.OldestTransactionAt)) {
		f.OldestTransactionAt = new(p.Rows[0].OccurredAt.UTC())
	}
}

// StaleObject is an aggregate with an event that is older than the freshness window and missing from a read model.
type StaleObject struct {
	Type string `json:"type"`
	ID   string `json:"id"`
	// Version and Since are those of its oldest missing event.
	Version int64     `json:"version"`
	Since   time.Time `json:"since"`
	Parked  bool      `json:"parked"`
}

// errWriteDB wraps the errors of reading the outbox.
var errWriteDB = errors.New("the write database")

// Failure is the error of the latest audit round. It is stored as JSON.
type Failure struct {
	Message string `json:"message"`
	// Since is when the first of the consecutive rounds failed.
	Since         time.Time `json:"since"`
	IsRowSecurity bool      `json:"isRowSecurity"`
	IsInWriteDB   bool      `json:"isInWriteDB"`
}

func newFailure(err error, previous *Failure) *Failure {
	failure := &Failure{Message: err.Error(), Since: time.Now(), IsRowSecurity: postgres.IsRowSecurityError(err), IsInWriteDB: errors.Is(err, errWriteDB)}
	if previous != nil {
		failure.Since = previous.Since
	}
	return failure
}

// State is what the latest auditor has stored. Findings and Failure are both nil until its first round has ended.
type State struct {
	readdb.Leases
	Findings *Findings
	Failure  *Failure
}

// ReadState reads the leases, the findings and the failure in one round trip.
func ReadState(ctx context.Context, readDB postgres.DB) (state State, err error) {
	state.Leases, err = readdb.ReadLeases(ctx, readDB, &state.Findings, &state.Failure)
	return state, err
}
