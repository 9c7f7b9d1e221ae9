package sqlprogram

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"freshet.test/freshet/internal/postgres"
)

// Images are rows of one source as PostgreSQL's record text, such as (1,"a b",). Their order does not matter. They must
// be printed with DateStyle ISO, IntervalStyle postgres, extra_float_digits above 0, and the program's lc_monetary.
type Images struct {
	// Source is an index into [Program].Sources.
	Source int
	// Columns names the fields, which may be more than the source's and in any order. If it is nil, they are the source's.
	Columns []string
	// Old rows count -1, and New rows +1.
	Old, New []string
}

// Result is the state of the views after maintenance. The transaction can commit in either case.
type Result struct {
	// Failure is not nil if the mirrors are current but every view still has its last good state.
	Failure *ViewError
	// Fallback is the error that made this call recompute views in full, or empty.
	Fallback string
}

// QueueImages adds a statement that stores images in the read database without applying them, so that a large
// transaction can be sent in chunks. [Generation.QueueMaintenance] must follow in the same transaction.
func (g Generation) QueueImages(batch *pgx.Batch, images []Images) error {
	_, err := g.queueCall(batch, images, false, false)
	return err
}

// QueueMaintenance adds one statement that nets images with those queued before, and updates the mirrors and all views. The
// batch fills result, or fails with [ErrImageMismatch]. Use READ COMMITTED: concurrent calls wait for each other's commit.
func (g Generation) QueueMaintenance(batch *pgx.Batch, images []Images, result *Result) error {
	queued, err := g.queueCall(batch, images, true, false)
	if err == nil {
		queued.QueryRow(result.scan)
	}
	return err
}

// Maintain is [Generation.QueueMaintenance] in one round trip of its own.
func (g Generation) Maintain(ctx context.Context, tx postgres.DB, images []Images) (Result, error) {
	return g.runCall(ctx, tx, images, false)
}

// Recompute is [Generation.Maintain] that recomputes every stage and view from the mirrors. It repairs what [Generation.Verify] finds.
func (g Generation) Recompute(ctx context.Context, tx postgres.DB) (Result, error) {
	return g.runCall(ctx, tx, nil, true)
}

func (g Generation) runCall(ctx context.Context, tx postgres.DB, images []Images, recomputesAll bool) (result Result, _ error) {
	batch := &pgx.Batch{}
	queued, err := g.queueCall(batch, images, true, recomputesAll)
	if err != nil {
		return Result{}, err
	}
	queued.QueryRow(result.scan)
	err = tx.SendBatch(ctx, batch).Close()
	return result, err
}

func (g Generation) queueCall(batch *pgx.Batch, images []Images, isLast, recomputesAll bool) (*pgx.QueuedQuery, error) {
	rows, err := g.flattenImages(images)
	if err != nil {
		return nil, err
	}
	function := pgx.Identifier{g.Schema, "$maintain"}.Sanitize()
	return batch.Queue("select * from "+function+"($1, $2, $3, $4)", rows.codes, rows.texts, isLast, recomputesAll), nil
}

// signedRows has parallel slices. Each text has exactly the columns of its source.
type signedRows struct {
	// codes has the source's index for a new row, and -1 minus that for an old row.
	codes []int32
	texts []string
}

func (g Generation) flattenImages(images []Images) (rows signedRows, _ error) {
	for _, group := range images {
		positions, err := g.findPositions(group)
		if err != nil {
			return rows, err
		}
		for i, text := range slices.Concat(group.Old, group.New) {
			if positions != nil {
				if text, err = selectFields(text, len(group.Columns), positions); err != nil {
					return rows, err
				}
			}
			code := int32(group.Source)
			if i < len(group.Old) {
				code = -1 - code
			}
			rows.codes, rows.texts = append(rows.codes, code), append(rows.texts, text)
		}
	}
	return rows, nil
}

func (g Generation) checkSourceIndex(source int) error {
	if source < 0 || source >= len(g.Program.Sources) {
		return fmt.Errorf("source index %d is out of range: the program has %d sources", source, len(g.Program.Sources))
	}
	return nil
}

// findPositions returns the index of each of the source's columns among the images' fields, or nil if they are the same.
func (g Generation) findPositions(images Images) ([]int, error) {
	if err := g.checkSourceIndex(images.Source); err != nil {
		return nil, err
	}
	source := g.Program.Sources[images.Source]
	if images.Columns == nil || slices.Equal(listNames(source.Columns), images.Columns) {
		return nil, nil
	}
	positions := make([]int, len(source.Columns))
	for i, c := range source.Columns {
		if positions[i] = slices.Index(images.Columns, c.Name); positions[i] < 0 {
			return nil, fmt.Errorf("the images of %s lack column %q", source.Mirror, c.Name)
		}
	}
	return positions, nil
}

// selectFields splits record text at the commas outside quotes. PostgreSQL prints a quote inside a field as two.
func selectFields(row string, fieldCount int, positions []int) (string, error) {
	fields := make([]string, 0, fieldCount)
	start, isQuoted := 1, false
	for i := 1; i < len(row); i++ {
		if row[i] == '"' {
			isQuoted = !isQuoted
		} else if !isQuoted && (row[i] == ',' || row[i] == ')') {
			fields, start = append(fields, row[start:i]), i+1
		}
	}
	if len(fields) != fieldCount {
		return "", fmt.Errorf("an image has %d fields, expected %d", len(fields), fieldCount)
	}
	selected := make([]string, len(positions))
	for i, position := range positions {
		selected[i] = fields[position]
	}
	return "(" + strings.Join(selected, ",") + ")", nil
}

func (r *Result) scan(row pgx.Row) error {
	var fallback, view, code, message pgtype.Text
	err := row.Scan(&fallback, &view, &code, &message)
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && serverErr.Code == ImageMismatchCode {
		return fmt.Errorf("%w: %w", ErrImageMismatch, err)
	}
	*r = Result{Fallback: fallback.String}
	if view.Valid {
		r.Failure = &ViewError{View: view.String, SQLState: code.String, Message: message.String}
	}
	return err
}

// ReadFailure returns the [Result].Failure of the last maintenance.
func (g Generation) ReadFailure(ctx context.Context, db postgres.DB) (*ViewError, error) {
	var result Result
	err := result.scan(db.QueryRow(ctx, "select null, failed_view, sqlstate, message from "+pgx.Identifier{g.Schema, "$state"}.Sanitize()))
	return result.Failure, err
}
