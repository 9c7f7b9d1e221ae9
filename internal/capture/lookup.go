package capture

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/internal/txid"
)

// This file serves the monitor's status and explanations.

// CountInsertedRecords returns the cumulative number of rows inserted into freshet.captured_rows, from PostgreSQL's statistics.
func CountInsertedRecords(ctx context.Context, db postgres.DB) (count int64, err error) {
	err = db.QueryRow(ctx, `select pg_stat_get_tuples_inserted('freshet.captured_rows'::regclass)`).Scan(&count)
	return count, err
}

// Change is a part of a transaction that is still in freshet.captured_rows.
type Change struct {
	Transaction txid.ID
	OccurredAt  time.Time
}

// FindTransaction scans for the transactions with the id number. hasEnded is false if it was open or unassigned before the scan.
func FindTransaction(ctx context.Context, db postgres.DB, number uint64) (changes []Change, hasEnded bool, _ error) {
	if err := db.QueryRow(ctx, `select pg_visible_in_snapshot($1, pg_current_snapshot())`, number).Scan(&hasEnded); err != nil {
		return nil, false, err
	}
	var startedAt, occurredAt time.Time
	rows, _ := db.Query(ctx, `select started_at, min(occurred_at) from freshet.captured_rows where transaction_id = $1 group by 1 order by 2`, number)
	_, err := pgx.ForEachRow(rows, []any{&startedAt, &occurredAt}, func() error {
		changes = append(changes, Change{txid.ID{Number: number, StartMicros: startedAt.UnixMicro()}, occurredAt})
		return nil
	})
	return changes, hasEnded, err
}

// ForEachImageKey scans freshet.captured_rows, and calls visit with the text of the primary key of each image of source.
// visit must not use db.
func ForEachImageKey(ctx context.Context, db postgres.DB, source sqlprogram.Source, visit func(change Change, key []string) error) error {
	typeMap := pgtype.NewMap()
	visitImages := func(change Change, header *Header, images []byte) error {
		for _, image := range SplitImages(images) {
			key, fields := make([]string, len(source.PrimaryKey)), pgtype.NewCompositeTextScanner(typeMap, image)
			foundCount := 0
			for _, column := range header.Columns {
				if i := slices.Index(source.PrimaryKey, column); fields.Next() && i >= 0 && fields.Bytes() != nil {
					key[i], foundCount = string(fields.Bytes()), foundCount+1
				}
			}
			if foundCount == len(key) { // a record from before the key changed may lack its columns
				if err := visit(change, key); err != nil {
					return err
				}
			}
		}
		return nil
	}

	type fragmentGroup struct {
		transaction txid.ID
		header      *Header
	}
	fragments, fragmentTimes := map[fragmentGroup][]Record{}, map[fragmentGroup]time.Time{}
	var occurredAt time.Time
	var payload []byte
	rows, _ := db.Query(ctx, `select occurred_at, payload from freshet.captured_rows where strpos(split_part(payload, E'\n', 1), to_json($1::text)::text) > 0`, source.Table)
	if _, err := pgx.ForEachRow(rows, []any{&occurredAt, &payload}, func() error {
		record, err := ParseRecord(payload)
		if err != nil {
			return err
		}
		if h := record.Header; h.Schema != source.Schema || h.Table != source.Table || h.IncludesDescendants != source.IncludesDescendants {
			return nil
		}
		if record.FragmentCount == 0 {
			return visitImages(Change{record.Transaction, occurredAt}, record.Header, record.Images)
		}
		group := fragmentGroup{record.Transaction, record.Header}
		record.Images = bytes.Clone(record.Images)
		fragments[group], fragmentTimes[group] = append(fragments[group], record), occurredAt
		return nil
	}); err != nil {
		return err
	}
	for group, records := range fragments {
		var images []byte
		for _, record := range slices.SortedFunc(slices.Values(records), func(a, b Record) int { return cmp.Compare(a.ID, b.ID) }) {
			images = append(images, record.Images...)
		}
		if err := visitImages(Change{group.transaction, fragmentTimes[group]}, group.header, images); err != nil {
			return err
		}
	}
	return nil
}
