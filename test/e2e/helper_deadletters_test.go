package e2e

import (
	"fmt"
	"time"
	"uuid"

	"freshet.test/freshet/test/testutil"
)

type deadLetter struct {
	ID, Offset, Waiting int64
	Reason, Error       string
	AggregateID         string
	Key, Value          []byte
}

type resolution struct {
	Resolved, Reloaded int
	Remaining          []deadLetter
}

// waitForDeadLetters waits until the status and "dlq list" both have expectedCount dead letters. The status alone may
// predate the latest change.
func (f *fixture) waitForDeadLetters(expectedCount int) (deadLetters []deadLetter) {
	f.t.Helper()
	testutil.WaitUntil(f.t, func() error {
		if status := f.getStatusSummary(); status.State == "" || status.DeadLetters != expectedCount {
			return fmt.Errorf("expected %d dead letters, got %+v", expectedCount, status)
		}
		if deadLetters = runJSONCommand[[]deadLetter](f.t, f.pipeline, 0, "dlq", "list"); len(deadLetters) != expectedCount {
			return fmt.Errorf("the status has %d dead letters, and the list %d", expectedCount, len(deadLetters))
		}
		return nil
	})
	return deadLetters
}

// discardDeadLettersOnCleanup isolates later tests on the shared stack from this test's dead letters.
func (f *fixture) discardDeadLettersOnCleanup() {
	f.t.Cleanup(func() { f.mustRunCLI(f.t, "dlq", "discard", "--all") })
}

// addCheckConstraint makes the serving generation's orders table reject new rows that violate check.
func (f *fixture) addCheckConstraint(check string) (drop func()) {
	table := "alter table " + f.getServingGeneration(f.t) + ".orders "
	return execWithUndo(f.t, f.readDB, table+"add constraint injected_check check ("+check+") not valid", table+"drop constraint injected_check")
}

// newInvalidRecords returns one record of each kind that no projector can apply.
func (f *fixture) newInvalidRecords() []outboxRow {
	newRecord := func(name, eventType string, schemaVersion int) outboxRow {
		id := uuid.New().String()
		return outboxRow{id, f.formatID(name), fmt.Appendf(nil,
			`{"eventId":%q,"aggregateId":%q,"version":1,"occurredAt":%q,"type":%q,"schemaVersion":%d,"data":{}}`,
			id, f.formatID(name), time.Now().UTC().Format(time.RFC3339), eventType, schemaVersion)}
	}
	return []outboxRow{
		{Key: f.formatID("good"), Value: []byte(`{"eventId": `)},
		{Key: f.formatID("good")},
		{Key: "\xff\x00", ID: "\xfe", Value: []byte("\x00\xff\xfe")},
		newRecord("unknown", "OrderTeleported", 1),
		newRecord("newer", "OrderPlaced", 2),
	}
}

func (f *fixture) listParkedRecords() string {
	return queryScalar[string](f.t, f.readDB, `
		select coalesce(string_agg(concat_ws(' ', substr(aggregate_id, 5), version, reason), ', ' order by aggregate_id, version), '')
		from freshet.parked where starts_with(aggregate_id, $1)`, f.formatID(""))
}

func (f *fixture) waitForParked(expected string) {
	f.t.Helper()
	testutil.WaitUntil(f.t, func() error {
		if actual := f.listParkedRecords(); actual != expected {
			return fmt.Errorf("parked: got %q, expected %q", actual, expected)
		}
		return nil
	})
}
