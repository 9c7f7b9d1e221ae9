package sqlprogram

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// A page has less than maxPageBytes before its last image, where each image counts imageOverheadBytes more than its length.
const maxPageBytes, imageOverheadBytes = 4 << 20, 512

// Comparer compares sources with their mirrors. It keeps the rows in temporary tables of the read database.
type Comparer struct {
	generation Generation
	readTx     pgx.Tx
}

// BeginComparison returns a comparer that is valid until readTx ends. readTx must be at REPEATABLE READ and not read-only.
func (g Generation) BeginComparison(ctx context.Context, readTx pgx.Tx) (*Comparer, error) {
	return &Comparer{g, readTx}, executeStatements(ctx, readTx,
		`drop table if exists pg_temp."$added"; create temporary table "$added" (code integer, image text) on commit drop`)
}

// AddImages records changes that the sources have and the mirrors lack.
func (c *Comparer) AddImages(ctx context.Context, images []Images) error {
	rows, err := c.generation.flattenImages(images)
	if err == nil {
		_, err = c.readTx.Exec(ctx, `insert into pg_temp."$added" select * from unnest($1::integer[], $2::text[])`, rows.codes, rows.texts)
	}
	return err
}

// CompareSource calls visit with relation minus the source's mirror minus the added images, in pages of bounded size: Old rows
// are surplus in the mirror, and New rows are missing. They have the source's columns, and are sorted by primary key, with a
// key's old row first. visit may use readTx. rowCount is the number of rows in relation, which is as for [Generation.Load].
func (c *Comparer) CompareSource(ctx context.Context, writeTx pgx.Tx, source int, relation string, visit func(Images) error) (rowCount int64, err error) {
	g := c.generation
	if err := g.checkSourceIndex(source); err != nil {
		return 0, err
	}
	err = runWithSettings(ctx, c.readTx, g.GetSettings(), func() (err error) {
		if err := executeStatements(ctx, c.readTx, `create temporary table "$source" (like `+sqltext.QuoteName(g.Program.Sources[source].Mirror)+") on commit drop"); err != nil {
			return err
		}
		if rowCount, err = g.copySource(ctx, writeTx, c.readTx, source, relation, `pg_temp."$source"`); err != nil {
			return err
		}
		// The pages are stored, because a cursor would evaluate its query under the caller's settings.
		return executeStatements(ctx, c.readTx, `create temporary table "$pages" on commit drop as `+g.formatDifference(source),
			`drop table pg_temp."$source"; create index on pg_temp."$pages" (page)`)
	})
	if err != nil {
		return 0, err
	}
	for page := int64(-1); ; {
		images := Images{Source: source}
		err := c.readTx.QueryRow(ctx, `select * from pg_temp."$pages" where page > $1 order by page limit 1`, page).Scan(&page, &images.Old, &images.New)
		if errors.Is(err, pgx.ErrNoRows) {
			return rowCount, executeStatements(ctx, c.readTx, `drop table pg_temp."$pages"`)
		} else if err != nil {
			return 0, err
		}
		if err := visit(images); err != nil {
			return 0, err
		}
	}
}

// formatDifference returns a query for the page number, the old images and the new images. All row texts are the read database's.
func (g Generation) formatDifference(source int) string {
	s := g.Program.Sources[source]
	mirror := sqltext.QuoteName(s.Mirror)
	return fmt.Sprintf(`
		select page, array_agg(image) filter (where weight < 0) as old_images, array_agg(image) filter (where weight > 0) as new_images from (
			select image, weight, coalesce(sum(octet_length(image) + %d) over (order by %s rows between unbounded preceding and 1 preceding), 0) / %d
			from (
				select image, sum(weight) from (
					select %s, 1 from pg_temp."$source" union all select %[4]s, -1 from %s
					union all select image::%[5]s::text collate "C", case when code < 0 then 1 else -1 end from pg_temp."$added" where code in (%d, -1 - %[6]d)
				) signed (image, weight) group by image having sum(weight) <> 0
			) net (image, weight), generate_series(1, abs(weight))
		) paged (image, weight, page) group by page`,
		imageOverheadBytes, sqltext.JoinList(sqltext.FormatColumns("(image::"+mirror+").", s.PrimaryKey), "weight"), maxPageBytes,
		sqltext.FormatRowText("", listNames(s.Columns)), mirror, source)
}
