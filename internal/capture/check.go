package capture

import (
	"context"
	"errors"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/sqlprogram"
)

// DefectError means that the write database no longer matches a definition, so its file must be applied again.
type DefectError struct {
	// Description names the table or other object, and the cause.
	Description string
}

func (e *DefectError) Error() string { return e.Description }

// CheckDefinition returns a [*DefectError] if capture may miss a change, or if an object that the definition was compiled
// against has changed. Its error wraps pgx.ErrNoRows if the definition is not stored.
func CheckDefinition(ctx context.Context, db postgres.DB, name string, version int32) error {
	var defect *string
	err := db.QueryRow(ctx, `
		select freshet.find_definition_defect(name, version, inputs) from freshet.sql_projections where name = $1 and version = $2`, name, version).Scan(&defect)
	if defect != nil {
		return &DefectError{*defect}
	}
	return wrapReadError(err, name, version)
}

// CheckSources returns the error with which [Install] would refuse p for db's role. It changes nothing.
func CheckSources(ctx context.Context, db postgres.DB, p *sqlprogram.Program) error {
	inputs, err := encodeInputs(p)
	if err != nil {
		return err
	}
	var defect *string
	if err := db.QueryRow(ctx, `select freshet.find_installation_defect($1)`, inputs).Scan(&defect); defect == nil {
		return err
	}
	return errors.New(*defect)
}

// ReadFingerprints returns a fingerprint for each source as of db's snapshot, or nil if the definition is not stored. A
// fingerprint changes with whatever can hide a row change or cause a [DefectError]. It takes no lock on a source.
func ReadFingerprints(ctx context.Context, db postgres.DB, name string, version int32) (fingerprints []string, err error) {
	err = db.QueryRow(ctx, `select freshet.read_fingerprints($1, $2)`, name, version).Scan(&fingerprints)
	return fingerprints, err
}

// NeedsComparison reports whether a row change may have been missed between two fingerprints of one source.
func NeedsComparison(ctx context.Context, db postgres.DB, before, after string) (isNeeded bool, err error) {
	err = db.QueryRow(ctx, `select freshet.needs_comparison($1, $2)`, before, after).Scan(&isNeeded)
	return isNeeded, err
}
