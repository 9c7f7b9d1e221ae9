package writedb

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

const publicationName = "freshet_outbox"

// publishedTable is a table of Freshet's publication.
type publishedTable struct {
	schema, name, columns string
}

var (
	outboxTable       = publishedTable{"public", "outbox", "id, aggregatetype, aggregateid, type, payload, traceparent, kafka_partition"}
	capturedRowsTable = publishedTable{"freshet", "captured_rows", "route, payload"}
)

func (t publishedTable) String() string { return t.schema + "." + t.name }

func (t publishedTable) formatWithColumns() string { return t.String() + " (" + t.columns + ")" }

// PublicationDefect is a property of a publication that keeps events from being sent, or sent again.
type PublicationDefect struct {
	Description string
	// RepairSQL removes the defect. It needs the owner of the publication.
	RepairSQL string
	// StopsEvents is false if events are still sent.
	StopsEvents bool
	// RejectsDeletes is true if every delete from the outbox, or from freshet.captured_rows, fails.
	RejectsDeletes bool
	// IsForeign is true if the publication is not Freshet's, so [RepairPublication] does not change it.
	IsForeign bool
}

// publication describes how a publication treats one table.
type publication struct {
	Name                               string
	PublishesInserts, PublishesDeletes bool
	// HasTable is also true if the publication includes the table's schema or all tables, and ListsTable is not.
	HasTable, ListsTable                               bool
	HasAllColumns, HasRowFilter, ConflictsWithIdentity bool
}

// FindPublicationDefects checks every publication of the outbox and, while a table is captured, of freshet.captured_rows. It
// reads only catalogs, and takes no lock on either table.
func FindPublicationDefects(ctx context.Context, db postgres.DB) ([]PublicationDefect, error) {
	return findDefects(ctx, db, false)
}

func findDefects(ctx context.Context, db postgres.DB, includesUnusedTable bool) (defects []PublicationDefect, _ error) {
	var hasCapturedRows, isCapturing bool
	if err := db.QueryRow(ctx, `
		select exists (select from pg_class where relname = 'captured_rows' and relnamespace = to_regnamespace('freshet')),
			exists (select from pg_proc where proname like 'capture\_%' and pronamespace = to_regnamespace('freshet'))`).Scan(&hasCapturedRows, &isCapturing); err != nil {
		return nil, err
	}
	tables, tableList := []publishedTable{outboxTable}, "table "+outboxTable.formatWithColumns()
	if hasCapturedRows {
		tableList += ", " + capturedRowsTable.formatWithColumns()
		if isCapturing || includesUnusedTable {
			tables = append(tables, capturedRowsTable)
		}
	}
	for _, table := range tables {
		publications, err := listPublications(ctx, db, table)
		if err != nil {
			return nil, err
		}
		for _, defect := range listDefects(publications, table, tableList) {
			if !slices.ContainsFunc(defects, func(found PublicationDefect) bool { return found.RepairSQL == defect.RepairSQL }) {
				defects = append(defects, defect)
			}
		}
	}
	return defects, nil
}

// listPublications returns Freshet's publication, followed by the others that include table.
func listPublications(ctx context.Context, db postgres.DB, table publishedTable) ([]publication, error) {
	// PostgreSQL rejects a DELETE if a publication of deletes omits a column of the replica identity or filters on another
	// column, or if there is no replica identity. The filter is searched in its stored form, since pg_get_expr would lock the table.
	rows, _ := db.Query(ctx, `
		select quote_ident(pubname), pubinsert, pubdelete, has_table, r.oid is not null,
			prattrs is null or array(select attname::text from pg_attribute where attrelid = prrelid and attnum = any(prattrs)) @> string_to_array($4, ', '),
			prqual is not null,
			case when relreplident = 'f' then prattrs is not null
				else conkey is null or coalesce(not prattrs::int2[] @> conkey, false) or prqual is not null and exists (
					select from regexp_matches(prqual::text, ':varattno (\d+)', 'g') as filtered where filtered[1]::int2 <> all(conkey)) end
		from pg_publication p
		left join pg_class c on relname = $3 and relnamespace = to_regnamespace($2)
		left join pg_publication_rel r on prpubid = p.oid and prrelid = c.oid
		left join pg_constraint on conrelid = c.oid and contype = 'p',
		lateral (select r.oid is not null or puballtables or exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = relnamespace)) as included (has_table)
		where pubname = $1 or has_table order by pubname <> $1, pubname`, publicationName, table.schema, table.name, table.columns)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[publication])
}

// listDefects takes the complete table list of Freshet's publication, as CREATE PUBLICATION spells it.
func listDefects(publications []publication, table publishedTable, tableList string) (defects []PublicationDefect) {
	const (
		insertsOnly = "(publish = 'insert')"
		alter       = "alter publication " + publicationName
	)
	restore := alter + " set " + insertsOnly + "; " + alter + " set " + tableList
	addDefect := func(stopsEvents bool, repairSQL, description string) {
		defects = append(defects, PublicationDefect{Description: publicationName + " " + description, RepairSQL: repairSQL, StopsEvents: stopsEvents})
	}
	if len(publications) == 0 || publications[0].Name != publicationName {
		addDefect(true, "create publication "+publicationName+" for "+tableList+" with "+insertsOnly, "does not exist")
	}
	for _, p := range publications {
		isForeign := p.Name != publicationName
		switch {
		case !isForeign && !p.HasTable:
			addDefect(true, restore, "does not include "+table.String())
		case !isForeign && !p.HasAllColumns:
			addDefect(true, restore, "omits a column that the connector needs")
		case !isForeign && !p.PublishesInserts:
			addDefect(true, restore, "does not publish inserts")
		case p.PublishesDeletes && p.ConflictsWithIdentity:
			defects = append(defects, newDeleteDefect(p, table, restore))
		case !isForeign && p.HasRowFilter:
			addDefect(false, restore, "has a row filter, and an event that it excludes is never sent")
		}
	}
	return defects
}

func newDeleteDefect(p publication, table publishedTable, restoreSQL string) PublicationDefect {
	consequence := "the outbox: no row is pruned or sent again, and no heartbeat record is written"
	if table != outboxTable {
		consequence = table.String() + ": no row is pruned or sent again"
	}
	defect := PublicationDefect{
		Description: p.Name + " publishes deletes, so PostgreSQL rejects every delete from " + consequence, RepairSQL: restoreSQL, RejectsDeletes: true,
	}
	switch {
	case !p.ListsTable:
		// This is not the default, since each delete then writes the whole row to the WAL. Writers queue behind the lock request.
		defect.RepairSQL = "set local lock_timeout = '1s'; alter table " + table.String() + " replica identity full"
	case p.Name != publicationName:
		defect.RepairSQL, defect.IsForeign = "alter publication "+p.Name+" drop table "+table.String(), true
	}
	return defect
}

// RepairPublication removes the defects of Freshet's own publication, and changes nothing if it has none.
func RepairPublication(ctx context.Context, db postgres.DB) error {
	defects, err := findDefects(ctx, db, true)
	for _, defect := range defects {
		if defect.IsForeign {
			continue
		}
		if _, err := db.Exec(ctx, defect.RepairSQL); err != nil {
			return fmt.Errorf("the publication %s, and its repair failed: %w", defect.Description, err)
		}
	}
	return err
}
