package capture

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// installStep is the step of [Install]. Its argument is the result of encodeDefinition.
const installStep = `freshet.advance_installation(pg_catalog.json_populate_record(null::freshet.sql_projections, %s), false)`

// Install widens or repairs the capture of d's sources, one at a time, and then stores d. It retries until ctx ends while
// another transaction has a source locked. conn's role must have the privileges of the owners of the sources and of schema
// freshet. It is idempotent, and may be interrupted or run concurrently. progress may be nil.
func Install(ctx context.Context, conn *pgx.Conn, d Definition, progress func(string)) error {
	if err := CheckSources(ctx, conn, d.Program); err != nil {
		return err
	}
	encoded, err := encodeDefinition(ctx, conn, d)
	if err != nil {
		return err
	}
	return runSteps(ctx, conn, progress, "select "+fmt.Sprintf(installStep, "$1"), encoded)
}

// Repair reinstalls the triggers and views of a stored definition, except those of a source whose table has changed.
// [CheckDefinition] then tells whether a defect remains.
func Repair(ctx context.Context, conn *pgx.Conn, name string, version int32, progress func(string)) error {
	return runSteps(ctx, conn, progress, `select freshet.advance_installation(p, true) from freshet.sql_projections p where name = $1 and version = $2`, name, version)
}

// RemoveVersions deletes the definitions of the projection name whose versions are not in keep. It then narrows or removes
// all capture that no definition needs, including what an interrupted [Install] has left.
func RemoveVersions(ctx context.Context, conn *pgx.Conn, name string, keep []int32) error {
	if err := runSteps(ctx, conn, nil, `select freshet.remove_definitions($1, $2)`, name, keep); err != nil {
		return err
	}
	// Each source is narrowed once, so a concurrent Install that widens it again completes.
	rows, _ := conn.Query(ctx, `select id from freshet.captured_sources`)
	sourceIDs, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, sourceID := range sourceIDs {
		if err := runSteps(ctx, conn, nil, `select freshet.narrow_capture($1)`, sourceID); err != nil {
			return err
		}
	}
	return err
}

// runSteps runs query, in a transaction each time, until it returns null instead of a progress message.
func runSteps(ctx context.Context, conn *pgx.Conn, progress func(string), query string, args ...any) error {
	for previous := ""; ; {
		// One batch is one round trip, so a suspended client cannot keep a table locked.
		var message *string
		batch := &pgx.Batch{}
		batch.Queue(`begin isolation level read committed`)
		batch.Queue(query, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&message) })
		batch.Queue(`commit`)
		if err := conn.SendBatch(ctx, batch).Close(); err != nil {
			_, _ = conn.Exec(ctx, `rollback`) // this fails only if conn is closed
			if ctx.Err() != nil && previous != "" {
				return fmt.Errorf("%w (last progress: %s)", err, previous)
			}
			return err
		}
		if message == nil {
			return nil
		}
		if progress != nil && *message != previous {
			progress(*message)
		}
		previous = *message
	}
}

// FormatInstallScript returns a script with the effect of [Install]. It fails if the sources change before it runs.
func FormatInstallScript(ctx context.Context, db postgres.DB, d Definition) (string, error) {
	encoded, err := encodeDefinition(ctx, db, d)
	// In JSON a dollar sign occurs only within a string, where its escape cannot end a dollar-quoted constant.
	literal := "$definition$" + strings.ReplaceAll(encoded, "$", `\u0024`) + "$definition$"
	return fmt.Sprintf(`-- Installs the triggers and views of version %d of projection %s, and stores its definition.
-- It commits after each table, so run it outside a transaction block. It may be interrupted and run again.
set client_encoding = 'UTF8';
do $install$
declare
    definition json := %s;
    message text;
begin
    loop
        commit;
        set transaction isolation level read committed;
        message := %s;
        exit when message is null;
        raise notice '%%', message;
    end loop;
end $install$;
`, d.Version, d.Name, literal, fmt.Sprintf(installStep, "definition")), err
}

// encodeDefinition returns d's row of freshet.sql_projections as JSON, with the current descriptions of its inputs.
func encodeDefinition(ctx context.Context, db postgres.DB, d Definition) (string, error) {
	inputs, err := encodeInputs(d.Program)
	if err != nil {
		return "", err
	}
	if err := db.QueryRow(ctx, `select freshet.describe_inputs($1)`, inputs).Scan(&inputs); err != nil {
		return "", err
	}
	encoded, err := json.Marshal(map[string]any{
		"name": d.Name, "version": d.Version, "fingerprint": d.Program.Fingerprint, "file_path": d.FilePath, "file_text": d.FileText,
		"program": d.Program, "inputs": jsontext.Value(inputs),
	}, json.Deterministic(true))
	return string(encoded), err
}
