package projection_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/test/testdb"
)

const (
	selectParked  = `select aggregate_id, version, reason from freshet.parked`
	selectEntries = `select id, replace(entries::text, ', ', '+') from bank.accounts`
)

func newBankFixture(t *testing.T) *fixture { return newFixture(t, testdb.New(t), newBank("bank")) }

func TestGapIsParkedUntilClosed(t *testing.T) {
	f := newBankFixture(t)
	second := newDeposit("a", 2)
	f.applyRecords(newDeposit("a", 1), newDeposit("a", 3), newDeposit("b", 2))
	f.expectRows(selectParked, "(a,3,gap) (b,2,gap)")
	f.expectRows(selectEntries, "(a,[1])")
	f.applyRecords(second, second, newDeposit("a", 4))
	f.applyRecords(newDeposit("b", 1))
	f.expectRows(selectParked, "")
	f.expectRows(selectEntries, "(a,[1+2+3+4]) (b,[1+2])")
	f.expectRows(`select count(*) from bank_g1.inbox_messages`, "(6)")
}

func TestClosingAGapAppliesManyParkedEvents(t *testing.T) {
	f := newBankFixture(t)
	var waiting []plan.Record
	for version := int64(2500); version > 1; version-- {
		waiting = append(waiting, newRecord("account", newEnvelope("a", version, "Viewed", nil)))
	}
	f.applyRecords(waiting...)
	f.applyRecords(newDeposit("a", 1))
	f.expectRows(selectParked, "")
	f.expectRows(`select version from bank.aggregate_states`, "(2500)")
}

func TestOpenCursorAppliesEventsLeftParkedByACrash(t *testing.T) {
	f := newBankFixture(t)
	f.applyRecords(newDeposit("a", 2))
	_, err := f.db.Exec(t.Context(), `update bank.aggregate_states set version = 1`)
	require.NoError(t, err)
	f.reopenCursor()
	f.expectRows(selectEntries, "(a,[2])")
}

func TestUnreadableRecordsKeepTheirBytes(t *testing.T) {
	f := newBankFixture(t)
	good := newDeposit("a", 2)
	newUnreadable := func(key string, value []byte) plan.Record {
		return plan.Record{AggregateType: "account", Partition: good.Partition, Key: []byte(key), Value: value, IDHeader: []byte{0xff}, Traceparent: []byte{0}}
	}
	newer := newEnvelope("c", 1, "Changed", 5)
	newer.SchemaVersion = 3
	f.applyRecords(newDeposit("a", 1), newUnreadable("a", []byte(`{"ev`)), newUnreadable("a", nil), newUnreadable("\x00\xff", []byte{0, 0xfe}), newUnreadable("", []byte(`{}`)),
		newRecord("account", newEnvelope("b", 1, "Exploded", nil)), newRecord("account", newer), good)
	f.expectRows(selectEntries, "(a,[1+2])")
	f.expectRows(`select aggregate_id, encode(value, 'hex') from freshet.parked where reason = 'unreadable'`, "(,00fe) (,7b7d) (a,) (a,7b226576)")
	f.expectRows(`select aggregate_id, error ~ 'no handler for "(Exploded" in schema version 1|Changed" in schema version 3)'
		from freshet.parked where reason = 'failed'`, "(b,t) (c,t)")
}

func TestInvalidEventBlocksOnlyItsAggregate(t *testing.T) {
	for cause, bad := range map[string]change{
		"no such branch":     {Branch: "error"},
		"panic: lost branch": {Branch: "panic"},
		"panic: no row":      {Branch: "row panic"},
		"check constraint":   {Branch: "x", Note: new("forbidden")},
		"0x00":               {Branch: "x", Note: new("\x00")},
		"tags_pkey":          {Branch: "x", Tags: []string{"twice", "twice"}},
	} {
		t.Run(cause, func(t *testing.T) {
			f := newBankFixture(t)
			f.applyRecords(newDeposit("b", 1), newDeposit("a", 1), newChangeRecord("a", 2, bad), newDeposit("c", 1), newDeposit("b", 2))
			// For d the bad event is parked already when its turn comes.
			f.applyRecords(newDeposit("a", 3), newChangeRecord("d", 2, bad), newDeposit("c", 2))
			f.applyRecords(newDeposit("d", 1), newDeposit("a", 4))
			f.expectRows(selectEntries, "(a,[1]) (b,[1+2]) (c,[1+2]) (d,[1])")
			f.expectRows(`table bank.totals`, "(x,4,8)")
			f.expectRows(selectParked, "(a,2,failed) (a,3,gap) (a,4,gap) (d,2,failed)")
			f.expectRows(fmt.Sprintf(`select count(*) from freshet.parked where strpos(error, '%s') > 0`, cause), "(2)")
		})
	}
}

func TestValidCopyDeletesItsDeadLetter(t *testing.T) {
	f := newBankFixture(t)
	good := newDeposit("a", 1)
	truncated := good
	truncated.Value = good.Value[:20]
	f.applyRecords(truncated, newDeposit("a", 2))
	f.expectRows(selectParked, "(a,,unreadable) (a,2,gap)")
	f.applyRecords(good)
	f.expectRows(selectParked, "")
	f.expectRows(selectEntries, "(a,[1+2])")
}

func TestReusedVersionStopsTheFold(t *testing.T) {
	f := newBankFixture(t)
	f.applyRecords(newDeposit("a", 1), newDeposit("a", 2))
	afterRestore := func(version int64) plan.Record {
		e := newEnvelope("a", version, "Changed", change{Branch: "x", Amount: 100})
		e.OccurredAt = e.OccurredAt.Add(time.Hour)
		return newRecord("account", e)
	}
	f.applyRecords(afterRestore(2), afterRestore(3))
	f.applyRecords(afterRestore(4))
	f.reopenCursor()
	f.expectRows(selectParked, "(a,2,conflict) (a,3,gap) (a,4,gap)")
	f.expectRows(selectEntries, "(a,[1+2])")
}

func TestSchemaVersionsIgnoredTypesAndHeartbeatsAreHandled(t *testing.T) {
	f := newBankFixture(t)
	newer := newEnvelope("a", 3, "Changed", 7)
	newer.SchemaVersion = 2
	f.applyRecords(newDeposit("a", 1), newRecord("account", newEnvelope("a", 2, "Viewed", nil)), newRecord("account", newer),
		newRecord("account", newEnvelope(event.MarkType, 1, event.MarkType, nil)))
	f.expectRows(selectEntries, "(a,[1+7])")
	f.expectRows(`select aggregate_id, version from bank.aggregate_states`, "(a,3)")
	f.expectRows(`select count(marked_at), sum(next_offset) from freshet.checkpoints`, "(1,4)")
}

func TestSumsExceed64Bits(t *testing.T) {
	f := newBankFixture(t)
	var opened, closed []plan.Record
	for _, id := range []string{"a", "b", "c"} {
		opened = append(opened, newChangeRecord(id, 1, change{Branch: "up", Amount: math.MaxInt64}), newChangeRecord(id+id, 1, change{Branch: "down", Amount: math.MinInt64}))
		closed = append(closed, newRecord("account", newEnvelope(id, 2, "Closed", nil)), newRecord("account", newEnvelope(id+id, 2, "Closed", nil)))
	}
	f.applyRecords(opened...)
	f.expectRows(`table bank.totals`, "(down,3,-27670116110564327424) (up,3,27670116110564327421)")
	f.applyRecords(closed...)
	f.expectRows(`table bank.totals`, "")
}

func TestFormerOwnerGetsCheckpointConflict(t *testing.T) {
	former := newBankFixture(t)
	newFixture(t, former.db, newBank("bank")).applyRecords(newDeposit("a", 1))
	if err := former.tryApply(newDeposit("c", 1)); !errors.Is(err, readdb.ErrCheckpointConflict) {
		t.Fatalf("got %v, expected ErrCheckpointConflict", err)
	}
	former.expectRows(selectEntries, "(a,[1])")
}

func TestRecreatedTopicIsReadFromItsStart(t *testing.T) {
	f := newBankFixture(t)
	f.applyRecords(newDeposit("a", 1), newRecord("branch", newEnvelope("x", 1, "Named", "X")))
	require.NoError(t, f.engine.Writer.TrackTopics(t.Context(), []topic.Metadata{
		{AggregateType: "account", ID: "another", PartitionCount: 1}, {AggregateType: "branch", ID: "branch", PartitionCount: 2},
	}))
	f.expectRows(`select aggregate_type, count(*), sum(next_offset) from freshet.checkpoints group by 1`, "(account,1,0) (branch,2,1)")
}

func TestOutageMakesNoDeadLetter(t *testing.T) {
	f := newBankFixture(t)
	_, err := f.db.Exec(t.Context(), `create function fail() returns trigger language plpgsql as 'begin raise disk_full; end';
		create trigger fail before insert on bank_g1.totals execute function fail()`)
	require.NoError(t, err)
	if err := f.tryApply(newDeposit("a", 1)); err == nil {
		t.Fatal("no error")
	}
	f.expectRows(selectParked, "")
	f.expectRows(`select sum(next_offset) from freshet.checkpoints`, "(0)")
}

// After partitions were added, an aggregate's events can reach two projectors at once.
func TestAggregateOnTwoPartitionsIsAppliedOnce(t *testing.T) {
	first := newBankFixture(t)
	var both errgroup.Group
	for number, f := range []*fixture{first, newFixture(t, first.db, newBank("bank"))} {
		both.Go(func() error {
			for i := range 100 {
				r := newDeposit(fmt.Sprint("a", i), int64(number+1))
				r.Partition = int32(number)
				if err := f.tryApply(r); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, both.Wait())
	first.expectRows(selectParked, "")
	first.expectRows(`table bank.totals`, "(x,100,300)")
}

func TestDefinitionErrorsAreReportedTogether(t *testing.T) {
	db := newBankFixture(t).db
	type hidden struct {
		secret string
		Any    any
	}
	nothing := func(h *hidden, _ projection.Event[int]) error { return errors.New(h.secret) }
	with := func(edit func(*projection.Projection)) projection.Projection {
		p := newBank("other")
		edit(&p)
		return p
	}
	for _, c := range []struct {
		projection projection.Projection
		expected   []string
	}{
		{projection.Projection{Name: "Bad Name"}, []string{"Bad Name", "Version", "Aggregates"}},
		{with(func(p *projection.Projection) {
			p.Aggregates = append(p.Aggregates, projection.Aggregate[hidden]{Type: "branch", Fold: projection.Handlers(projection.On("E", nothing), projection.On("E", nothing))})
		}), []string{"listed twice", "two handlers", "secret", "interface", "no Snapshot"}},
		{with(func(p *projection.Projection) { p.Schema += "create tabel" }), []string{"its Schema", "syntax error"}},
		{with(func(p *projection.Projection) {
			p.Schema = strings.NewReplacer("create table tags", "create table labels", "name text", "title text", "branch text primary key", "branch text").Replace(p.Schema)
		}), []string{"tags: the projection's Schema does not create it", "branch.Name", "column title", "no primary key", "total.Branch is summed"}},
		{with(func(p *projection.Projection) { p.Name, p.Schema = "bank", p.Schema+"create table more ()" }), []string{"Version is still 1"}},
		{with(func(p *projection.Projection) {
			p.Name, p.Aggregates[1] = "bank", projection.Aggregate[total]{Type: "branch", Snapshot: projection.FromSQL("", func(*total, projection.Event[int]) error { return nil })}
		}), []string{"Version is still 1"}},
	} {
		_, err := openHarness(t, db, c.projection)
		if !errors.Is(err, projection.ErrDefinition) || slices.ContainsFunc(c.expected, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
			t.Errorf("got %v\nexpected all of %q", err, c.expected)
		}
	}
	reformatted := newBank("bank")
	reformatted.Schema = strings.ReplaceAll(reformatted.Schema, "\n", "\r\n")
	newFixture(t, db, reformatted).expectRows(`select schema_name from freshet.generations`, "(bank_g1)")
}

func TestInboxDetectsDuplicateWithAnotherStamp(t *testing.T) {
	f := newBankFixture(t)
	e := newEnvelope("a", 1, "Changed", change{Branch: "x", Amount: 1})
	f.applyRecords(newRecord("account", e))
	for _, version := range []int64{1, 2, 9} {
		e.Version, e.OccurredAt = version, e.OccurredAt.Add(time.Minute)
		f.applyRecords(newRecord("account", e), newDeposit(fmt.Sprint("b", version), 1))
	}
	f.expectRows(selectParked, "")
	f.expectRows(selectEntries, "(a,[1]) (b1,[1]) (b2,[1]) (b9,[1])")
}
