package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"freshet.test/freshet/connect/event"
)

// KeyLifetime is the minimum time for which an idempotency key replays its result.
const KeyLifetime = 24 * time.Hour

const (
	expiryInterval  = time.Minute
	expiryBatchSize = 5000
)

type usedKey struct {
	requestHash []byte
	result      *commandResult
	hasCaller   bool
}

// usedKeys indexes each row of idempotency_keys by its key, and by its caller_key if it has one.
type usedKeys map[string]usedKey

// computeCallerKey returns "" without a key or a caller. A header cannot contain a newline, so no client's key equals the result.
func (i Idempotency) computeCallerKey() string {
	if i.Key == "" || i.Caller.Issuer == "" {
		return ""
	}
	hash := sha256.Sum256([]byte(i.Caller.Issuer + "\n" + i.Caller.Subject))
	return i.Key + "\n" + base64.RawURLEncoding.EncodeToString(hash[:16])
}

// findFirstUse returns the earlier use of r's key by r's caller. A row without a caller may belong to any caller, so it
// matches only an identical request, which may be a retry that must not run twice.
func (u usedKeys) findFirstUse(r *request) (usedKey, bool) {
	if first, used := u[r.callerKey]; used {
		return first, true
	}
	first, used := u[r.idempotency.Key]
	return first, used && (r.callerKey == "" || !first.hasCaller && bytes.Equal(first.requestHash, r.idempotency.RequestHash))
}

// reserveKey records the first use of r's key by r's caller, and sets r.storedKey.
func (u usedKeys) reserveKey(r *request) {
	r.storedKey = r.idempotency.Key
	if _, used := u[r.idempotency.Key]; used {
		r.storedKey = r.callerKey
	}
	u.addRow(r.storedKey, r.callerKey, r.idempotency.RequestHash, r.result)
}

func (u usedKeys) addRow(key, callerKey string, requestHash []byte, first *commandResult) {
	if u[key] = (usedKey{requestHash, first, callerKey != ""}); callerKey != "" {
		u[callerKey] = u[key]
	}
}

// Requests without a caller do not reference the column caller_key, so they have no extra cost and need no migration.
const (
	resultColumns = `request_hash, order_id, coalesce(version, 0), coalesce(occurred_at, 'epoch'), refusal`
	selectKeys    = `select key, '', ` + resultColumns + ` from idempotency_keys where key = any($1)`

	selectCallerKeys = `
		select key, coalesce(caller_key, ''), ` + resultColumns + ` from idempotency_keys where key = any($1)
		union all
		select key, caller_key, ` + resultColumns + ` from idempotency_keys where caller_key = any($2) and caller_key is not null`
)

// queueReadKeys returns a map that is filled once batch has run.
func queueReadKeys(batch *pgx.Batch, group []*request) usedKeys {
	var keys, callerKeys []string
	for _, r := range group {
		if r.idempotency.Key != "" {
			keys = append(keys, r.idempotency.Key)
		}
		if r.callerKey != "" {
			callerKeys = append(callerKeys, r.callerKey)
		}
	}
	used := usedKeys{}
	if len(keys) == 0 {
		return used
	}
	query, args := selectKeys, []any{keys}
	if len(callerKeys) > 0 {
		query, args = selectCallerKeys, append(args, callerKeys)
	}
	batch.Queue(query, args...).Query(func(rows pgx.Rows) error {
		var key, callerKey, id string
		var stamp event.Stamp
		var hash, rejection []byte
		_, err := pgx.ForEachRow(rows, []any{&key, &callerKey, &hash, &id, &stamp.Version, &stamp.OccurredAt, &rejection}, func() error {
			first := &commandResult{token: event.Token{Aggregate: newOrderAggregate(id), Stamp: stamp}}
			if used.addRow(key, callerKey, hash, first); rejection == nil {
				return nil
			}
			return json.Unmarshal(rejection, &first.rejection)
		})
		return err
	})
	return used
}

// explainMissingColumn adds the fix to the error of a table that lacks a column.
func explainMissingColumn(err error) error {
	const undefinedColumn = "42703"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == undefinedColumn {
		return fmt.Errorf("run `commandsvc migrate`: %w", err)
	}
	return err
}

var insertKeys, insertCallerKeys = formatInsertKeys("", ""), formatInsertKeys(", caller_key", ", unnest($6::text[])")

func formatInsertKeys(extraColumn, extraValue string) string {
	return fmt.Sprintf(`
		insert into idempotency_keys (key, request_hash, order_id, refusal, version, occurred_at%[1]s)
		select key, hash, id, refusal, version, occurred_at%[1]s
		from (select unnest($1::text[]), unnest($2::bytea[]), unnest($3::text[]), unnest($4::text[]), unnest($5::bigint[])%[2]s)
			as e (key, hash, id, refusal, later_events%[1]s)`, extraColumn, extraValue) + formatStampJoin("e.later_events")
}

// buildKeyRows holds the array parameters of insertKeys, sorted by key.
type keyRows struct {
	keys, ids          []string
	callerKeys         []pgtype.Text
	hashes, rejections [][]byte
	laterEventCounts   []*int64
}

func (plan groupPlan) buildKeyRows() (rows keyRows, err error) {
	slices.SortFunc(plan.newKeys, func(a, b *request) int { return cmp.Compare(a.storedKey, b.storedKey) })
	for _, r := range plan.newKeys {
		laterEvents, rejection := &r.laterEventCount, []byte(nil)
		if r.result.rejection != nil {
			laterEvents = nil
			if rejection, err = json.Marshal(r.result.rejection); err != nil {
				return rows, err
			}
		}
		rows.keys, rows.ids, rows.hashes = append(rows.keys, r.storedKey), append(rows.ids, r.command.OrderID), append(rows.hashes, r.idempotency.RequestHash)
		rows.rejections, rows.laterEventCounts = append(rows.rejections, rejection), append(rows.laterEventCounts, laterEvents)
		rows.callerKeys = append(rows.callerKeys, pgtype.Text{String: r.callerKey, Valid: r.callerKey != ""})
	}
	return rows, nil
}

func (r keyRows) queueInserts(batch *pgx.Batch) {
	if slices.ContainsFunc(r.callerKeys, func(key pgtype.Text) bool { return key.Valid }) {
		batch.Queue(insertCallerKeys, r.keys, r.hashes, r.ids, r.rejections, r.laterEventCounts, r.callerKeys)
	} else if len(r.keys) > 0 {
		batch.Queue(insertKeys, r.keys, r.hashes, r.ids, r.rejections, r.laterEventCounts)
	}
}

func (s *Store) expireKeys(ctx context.Context) {
	for ctx.Err() == nil {
		deleted, err := s.pool.Exec(ctx, `
			delete from idempotency_keys
			where ctid = any(array(select ctid from idempotency_keys where created_at < now() - $1::interval order by created_at limit $2))`,
			KeyLifetime, expiryBatchSize)
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot delete expired idempotency keys", "error", err)
		}
		if deleted.RowsAffected() < expiryBatchSize {
			select {
			case <-ctx.Done():
			case <-time.After(expiryInterval):
			}
		}
	}
}
