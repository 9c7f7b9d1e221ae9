package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/internal/bisect"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/model"
)

// ErrKafka marks a failed request to Kafka.
var ErrKafka = errors.New("Kafka")

// IsTransient reports whether the same work may succeed later.
func IsTransient(err error) bool {
	return postgres.IsOutage(err) || postgres.IsContention(err) || errors.Is(err, ErrKafka) || errors.Is(err, readdb.ErrJobLeaseLost) ||
		errors.Is(err, readdb.ErrDependentObjects) || errors.Is(err, readdb.ErrSourceMismatch)
}

// WrapUnlessTransient makes a [model.ErrDefinition] of a permanent error.
func WrapUnlessTransient(err error) error {
	if IsTransient(err) {
		return err
	}
	return fmt.Errorf("%w: %w", model.ErrDefinition, err)
}

// dataError is a failure that some event or snapshot in a transaction causes, and will cause again.
type dataError struct{ cause error }

func (e *dataError) Error() string { return e.cause.Error() }

func wrapModelError(err error) error {
	if err == nil || errors.Is(err, model.ErrDamaged) || errors.Is(err, model.ErrDamageSuspected) {
		return err
	}
	return &dataError{err}
}

func wrapWriteError(err error) error {
	if postgres.IsDataError(err) && !readdb.IsInsertConflict(err) {
		return &dataError{err}
	}
	return err
}

// commitWithBisection commits items in as few transactions as it can. It passes an item that fails alone to onInvalid.
func commitWithBisection[T any](ctx context.Context, w *Writer, items []T, commit func([]T) error, onInvalid func(T, error) error) error {
	return bisect.Strategy[T]{}.RunAttempts(items, func(items []T) (shouldSplit bool, _ error) {
		err := w.runWithRetries(ctx, func() error { return commit(items) })
		invalid, isInvalid := errors.AsType[*dataError](err)
		if !isInvalid || len(items) > 1 {
			return len(items) > 1 && (isInvalid || errors.Is(err, readdb.ErrStatesTooLarge)), err
		}
		if err := w.checkConstraintViolation(ctx, invalid.cause); err != nil {
			return false, err
		}
		return false, onInvalid(items[0], err)
	})
}

func isWriteConflict(err error) bool {
	return readdb.IsInsertConflict(err) || postgres.IsContention(err)
}

// runWithRetries repeats attempt after a conflict with another writer, and after a suspicion of damage that an
// integrity check refutes. It returns lock contention that has lasted for [transactionTimeout].
func (w *Writer) runWithRetries(ctx context.Context, attempt func() error) error {
	for startedAt := time.Now(); ; {
		err := attempt()
		if errors.Is(err, model.ErrDamageSuspected) {
			if err = w.Tables.CheckIntegrity(ctx, w.env.ReadDB, err); err == nil {
				continue
			}
		}
		if !isWriteConflict(err) || postgres.IsContention(err) && time.Since(startedAt) > transactionTimeout {
			return w.reportIfDamaged(err)
		}
	}
}

// checkConstraintViolation returns nil if cause is the fault of the one aggregate that was written. A conflict with
// another row is damage if no stored state accounts for that row.
func (w *Writer) checkConstraintViolation(ctx context.Context, cause error) error {
	const foreignKeyViolation, uniqueViolation, exclusionViolation = "23503", "23505", "23P01"
	const backoffFactor = 10 // times the duration of a check that passed
	pgErr, isFromDatabase := errors.AsType[*pgconn.PgError](cause)
	if !isFromDatabase || pgErr.Code != foreignKeyViolation && pgErr.Code != uniqueViolation && pgErr.Code != exclusionViolation {
		return nil
	}
	startedAt := time.Now()
	if next := w.nextIntegrityCheck.Load(); next != nil && startedAt.Before(*next) {
		return nil
	}
	if err := w.Tables.CheckIntegrity(ctx, w.env.ReadDB, cause); err != nil {
		return w.reportIfDamaged(err)
	}
	w.nextIntegrityCheck.Store(new(time.Now().Add(backoffFactor * time.Since(startedAt))))
	return nil
}

func (w *Writer) reportIfDamaged(err error) error {
	if errors.Is(err, model.ErrDamaged) {
		w.env.OnDamage(w.Generation, err)
	}
	return err
}
