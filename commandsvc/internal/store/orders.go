package store

import (
	"encoding/json/v2"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/commandsvc/internal/order"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/writedb"
)

type orderStates map[string]order.State

// selectOrders takes an order's version from the outbox's counter, as receipts and the read model do, so it includes
// events from other writers. It is separate from the locking statement, because a statement that has waited for a lock
// still reads other tables from its earlier snapshot.
var selectOrders = `
	select id, coalesce(stamp.version, 0), coalesce((select status from orders where id = e.id), '')
	from unnest($1::text[]) as e (id)` + formatStampJoin("0")

// queueLockOrders returns a map that is filled once batch has run.
func queueLockOrders(batch *pgx.Batch, group []*request) orderStates {
	ids := make([]string, len(group))
	for i, r := range group {
		ids[i] = r.command.OrderID
	}
	slices.Sort(ids)
	ids = slices.Compact(ids) // a hot order is read once
	states := make(orderStates, len(ids))
	batch.Queue(`select from orders where id = any($1) order by id for no key update`, ids)
	batch.Queue(selectOrders, ids).Query(func(rows pgx.Rows) error {
		var id string
		var state order.State
		_, err := pgx.ForEachRow(rows, []any{&id, &state.Version, &state.Status}, func() error {
			states[id] = state
			return nil
		})
		return err
	})
	return states
}

// formatStampJoin joins an event's version and time to the rows e, whose column id is the order's id. laterEventsSQL is
// an expression for the number of the order's events after that one.
func formatStampJoin(laterEventsSQL string) string {
	return writedb.FormatStampJoin("'"+orderevent.AggregateType+"'", "e.id", laterEventsSQL)
}

// orderRow is the net effect of a group's commands on one order.
type orderRow struct {
	before, after order.State
	placed        *orderevent.Placed // if the order is new
	lines         []orderevent.Line  // if they changed
}

// buildOrderRows writes each changed order once. Its fields are the array parameters of unnest, sorted by order id.
type orderRows struct {
	updates struct {
		ids, statuses, oldStatuses []string
		versions                   []int64
		lines                      [][]byte
	}
	inserts struct {
		ids, statuses, customers, currencies, countries []string
		versions                                        []int64
		placedAt                                        []time.Time
		lines                                           [][]byte
	}
	deleted []string
}

func (plan groupPlan) buildOrderRows() (all orderRows, err error) {
	rows := make(map[string]orderRow, len(plan.changes))
	for _, c := range plan.changes {
		row, seen := rows[c.request.command.OrderID]
		if row.after = c.after; !seen {
			row.before = c.before
		}
		switch e := c.request.command.Event.(type) {
		case orderevent.Placed:
			row.placed, row.lines = &e, e.Lines
		case orderevent.LinesChanged:
			row.lines = e.Lines
		}
		rows[c.request.command.OrderID] = row
	}
	for _, id := range slices.Sorted(maps.Keys(rows)) {
		if err := all.addOrder(id, rows[id]); err != nil {
			return all, err
		}
	}
	return all, nil
}

func (r *orderRows) addOrder(id string, row orderRow) (err error) {
	var lines []byte
	if row.lines != nil {
		lines, err = json.Marshal(row.lines)
	}
	if c, p := &r.inserts, row.placed; p != nil {
		c.ids, c.statuses, c.lines = append(c.ids, id), append(c.statuses, string(row.after.Status)), append(c.lines, lines)
		c.customers, c.currencies = append(c.customers, p.CustomerID), append(c.currencies, p.Currency)
		c.countries, c.placedAt, c.versions = append(c.countries, p.Country), append(c.placedAt, p.PlacedAt), append(c.versions, row.after.Version)
	} else {
		c := &r.updates
		c.ids, c.versions, c.lines = append(c.ids, id), append(c.versions, row.after.Version), append(c.lines, lines)
		c.statuses, c.oldStatuses = append(c.statuses, string(row.after.Status)), append(c.oldStatuses, string(row.before.Status))
	}
	if row.after.Status == order.StatusDeleted {
		r.deleted = append(r.deleted, id)
	}
	return err
}

const updateOrders = `
	with updated as (
		update orders set version = e.version, status = e.status, lines = coalesce(e.lines::json, orders.lines)
		from (select unnest($1::text[]), unnest($2::bigint[]), unnest($3::text[]), unnest($4::text[]), unnest($5::text[]))
			as e (id, version, status, lines, old_status)
		where orders.id = e.id and orders.status = e.old_status returning 1
	) select raise_order_changed() from updated having count(*) < cardinality($1)`

// queueUpdates must precede the append. It fails the batch if an order's status is not the one that the plan assumed.
func (r *orderRows) queueUpdates(batch *pgx.Batch) {
	if c := r.updates; len(c.ids) > 0 {
		batch.Queue(updateOrders, c.ids, c.versions, c.statuses, c.lines, c.oldStatuses)
	}
}

const insertOrders = `
	insert into orders (id, version, status, lines, customer_id, currency, country, placed_at)
	select id, version, status, lines::json, nullif(customer_id, ''), currency, nullif(country, ''), placed_at
	from (select unnest($1::text[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]), unnest($5::text[]), unnest($6::text[]),
		unnest($7::timestamptz[]), unnest($8::bigint[])) as e (id, status, lines, customer_id, currency, country, placed_at, version)`

func (r *orderRows) queueInserts(batch *pgx.Batch) {
	if c := r.inserts; len(c.ids) > 0 {
		batch.Queue(insertOrders, c.ids, c.statuses, c.lines, c.customers, c.currencies, c.countries, c.placedAt, c.versions)
	}
}

func (r *orderRows) queueDeletions(batch *pgx.Batch) {
	if len(r.deleted) > 0 {
		batch.Queue(`update orders set customer_id = null, currency = null, country = null, placed_at = null, lines = null
			where id = any($1)`, r.deleted)
		batch.Queue(`delete from order_history where order_id = any($1)`, r.deleted)
	}
}

var insertHistory = `
	insert into order_history (order_id, version, type, status, at)
	select id, case version when planned then version else raise_order_changed() end, type, status, occurred_at
	from (select unnest($1::text[]), unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::text[]), unnest($5::text[]))
		as e (id, planned, later_events, type, status)` + formatStampJoin("e.later_events")

// queueHistory must follow the append. It fails the batch if an event did not get its planned version.
func (plan groupPlan) queueHistory(batch *pgx.Batch) {
	changeCount := len(plan.changes)
	if changeCount == 0 {
		return
	}
	ids, versions, laterEventCounts, types, statuses := make([]string, changeCount), make([]int64, changeCount), make([]int64, changeCount), make([]string, changeCount), make([]string, changeCount)
	for i, c := range plan.changes {
		ids[i], versions[i], laterEventCounts[i], types[i], statuses[i] = c.request.command.OrderID, c.after.Version, c.request.laterEventCount, string(c.request.command.Event.GetType()), string(c.after.Status)
	}
	batch.Queue(insertHistory, ids, versions, laterEventCounts, types, statuses)
}
