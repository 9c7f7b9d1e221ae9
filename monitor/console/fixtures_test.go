package console_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/monitor/audit"
	"freshet.test/freshet/monitor/console"
	"freshet.test/freshet/service/api"
)

var preview = flag.String("preview", "", "serve every fixture at this address, such as 127.0.0.1:8090, until interrupted")

// TestPreviewServesFixtures serves the console for UI development, without a stack.
func TestPreviewServesFixtures(t *testing.T) {
	if *preview == "" {
		t.Skip("needs -preview")
	}
	for name, f := range listFixtures() {
		http.Handle("/"+name+"/", http.StripPrefix("/"+name, f.newHandler()))
		fmt.Printf("http://%s/%s/\n", *preview, name)
	}
	t.Fatal(http.ListenAndServe(*preview, nil))
}

const (
	traceID         = "4bf92f3577b34da6a3ce929d0e0e4736"
	tags            = `</script><img src=x onerror="alert(1)">&'`
	markup, escaped = tags + "\u202e", tags + `\u202e`
)

var now = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)

func subtractFromNow(seconds float64) time.Time {
	return now.Add(-time.Duration(seconds * float64(time.Second)))
}

// fixture is a console.Source with constant data.
type fixture struct {
	overview    monitor.Overview
	explanation monitor.Explanation
	letters     []readdb.DeadLetterPreview
	err         error
}

func (f *fixture) GetOverview() monitor.Overview { return f.overview }

func (f *fixture) ExplainAggregate(_ context.Context, a event.Aggregate) (monitor.Explanation, error) {
	e := f.explanation
	e.Type, e.ID = a.Type, a.ID
	return e, f.err
}

func (f *fixture) ListOldestDeadLetters(context.Context, int, int) ([]readdb.DeadLetterPreview, error) {
	return f.letters, f.err
}

func (f *fixture) newHandler() http.Handler {
	a := api.New("console")
	console.MountRoutes(a.Echo, f, "https://jaeger.example/ui/")
	return a
}

func listFixtures() map[string]*fixture {
	return map[string]*fixture{
		"empty": newEmptyFixture(), "starting": newStartingFixture(), "healthy": newHealthyFixture(), "degraded": newDegradedFixture(), "down": newDownFixture(), "unreachable-database": newUnreachableDatabaseFixture(), "markup": newMarkupFixture(),
		"restored": newRestoredFixture(), "failing-view": newFailingViewFixture(),
	}
}

func newHealthyFixture() *fixture {
	zero := new(int64(0))
	f := &fixture{
		overview: monitor.Overview{
			Status: monitor.Status{
				State: monitor.OK, FreshnessSeconds: new(0.3), StaleAfterSeconds: 5, StaleObjects: zero, PendingEvents: new(int64(14)),
				ConsumerLag: new(int64(3)), DeadLetters: zero, Gaps: zero, Drift: zero, SlotRetainedBytes: new(int64(2_400_000)), Connector: new(connect.Running),
				Projections: []monitor.Projection{{
					Name: "orders", Version: 1, Generation: "orders_g1", State: readdb.Serving, AggregateTypes: []string{"order"},
					FreshnessSeconds: new(0.3), VerifiedAt: new(subtractFromNow(7500)), Drift: zero,
				}},
			},
			Now: now, StartCommand: "freshet stack start", Types: []string{"order"}, PartitionCount: 6,
			Rates: monitor.Rates{Written: new(1243.0), Sent: new(1241.0), Read: new(1238.0)},
		},
		explanation: monitor.Explanation{Verdict: monitor.Fresh, WriteVersion: new(int64(3)), ReadVersion: new(int64(3)), Message: "It is up to date, at version 3."},
	}
	for age := 3595.0; age >= 0; age -= 5 {
		rate := 1100 + 250*math.Sin(age/400) + 60*math.Cos(age/37)
		f.overview.History = append(f.overview.History, monitor.Sample{
			At: subtractFromNow(age), FreshnessSeconds: new(0.35 + 0.08*math.Sin(age*age)), Written: &rate, Read: new(rate + 20*math.Sin(age)),
		})
	}
	return f
}

func newEmptyFixture() *fixture {
	f := newHealthyFixture()
	o := &f.overview
	o.IsUnused, o.History, o.Rates, o.PendingEvents, o.ConsumerLag = true, nil, monitor.Rates{}, new(int64(0)), new(int64(0))
	o.Drift, o.Projections[0].Drift, o.Projections[0].VerifiedAt = nil, nil, nil
	return f
}

func newFailingViewFixture() *fixture {
	f := newHealthyFixture()
	o := &f.overview
	o.State, o.StaleObjects, o.FreshnessSeconds = monitor.Down, nil, new(40.0)
	o.Projections = append(o.Projections, monitor.Projection{
		Name: "shop", Kind: monitor.SQLKind, Version: 1, Generation: "shop_g2", State: readdb.Serving, AggregateTypes: []string{event.RowsType},
		FreshnessSeconds: o.FreshnessSeconds, FailingView: "ratios",
	})
	o.Reasons = []monitor.Reason{{
		Code: "view-failing", Stage: monitor.Projector, Since: subtractFromNow(40), StopsEvents: true, Fix: "freshet projection apply shop.sql",
		Message: "The view ratios of shop fails: division by zero",
	}}
	return f
}

func newStartingFixture() *fixture {
	f := newEmptyFixture()
	o := &f.overview
	o.State, o.StartCommand, o.Projections, o.FreshnessSeconds, o.StaleObjects, o.ConsumerLag = monitor.Down, "", nil, nil, nil, nil
	o.Reasons = []monitor.Reason{{
		Code: "no-projection", Stage: monitor.Projector, Since: subtractFromNow(3), StopsEvents: true, Fix: "start your projector",
		Message: "The read database has no projection. A projector builds its own when it starts.",
	}}
	return f
}

// addStaleObjects adds count objects that have been delayed at stage for up to seconds.
func (f *fixture) addStaleObjects(seconds float64, count int64, stage monitor.Stage) {
	o := &f.overview
	o.FreshnessSeconds, o.Projections[0].FreshnessSeconds, o.StaleObjects, o.PendingEvents = &seconds, &seconds, &count, new(count+count/9)
	for i := range min(count, 100) {
		o.Oldest = append(o.Oldest, audit.StaleObject{
			Type: "order", ID: fmt.Sprint("order-", 48210+7*i), Version: 1 + i%3, Since: subtractFromNow(seconds - float64(i)), Parked: stage == monitor.Projector,
		})
	}
	for i, sample := range o.History {
		if freshness := seconds - now.Sub(sample.At).Seconds(); freshness > 0 {
			if o.History[i].FreshnessSeconds = &freshness; stage != monitor.Projector {
				o.History[i].Read = new(0.0)
			}
		}
	}
	o.Reasons = append(o.Reasons, monitor.Reason{
		Code: "window-broken", Stage: stage, Since: subtractFromNow(seconds - 5), Fix: "freshet status --stale",
		Message: fmt.Sprintf("Changes to %s have been missing for more than 5 s.", monitor.FormatCount(count, "object")),
	})
}

func newDownFixture() *fixture {
	f := newHealthyFixture()
	o := &f.overview
	o.State, o.Rates.Sent, o.Rates.Read, o.ConsumerLag, o.SlotRetainedBytes = monitor.Down, new(0.0), new(0.0), new(int64(0)), new(int64(310<<20))
	o.Reasons = []monitor.Reason{{
		Code: "connector-paused", Stage: monitor.Connect, Since: subtractFromNow(95), StopsEvents: true, Fix: "freshet connector resume",
		Message: "The connector is paused, so events stay in the outbox.",
	}}
	f.addStaleObjects(95, 100_000, monitor.Connect)
	f.explanation = monitor.Explanation{
		Verdict: monitor.Waiting, WriteVersion: new(int64(3)), ReadVersion: new(int64(2)), Stage: new(monitor.Connect), Since: new(subtractFromNow(95)),
		Message: "The write model has version 3 and the read model version 2. " + o.Reasons[0].Message, Fix: &o.Reasons[0].Fix, TraceID: new(traceID),
	}
	return f
}

func newDegradedFixture() *fixture {
	f := newHealthyFixture()
	o := &f.overview
	o.Types = []string{"customer", "order"}
	o.State, o.Name, o.DeadLetters, o.Drift, o.Projections[0].Drift = monitor.Degraded, "shop", new(int64(3)), new(int64(2)), new(int64(2))
	o.Reasons = []monitor.Reason{
		{Code: "dead-letters", Stage: monitor.Projector, Since: subtractFromNow(18), Fix: "freshet dlq list", Message: "3 dead letters. Each holds back its own object only."},
		{Code: "drift", Stage: monitor.ReadDB, Since: subtractFromNow(7500), Fix: "freshet verify --repair", Message: "The last verification of orders found 2 differences."},
	}
	f.addStaleObjects(18, 2, monitor.Projector)
	f.explanation = monitor.Explanation{
		Verdict: monitor.Parked, WriteVersion: new(int64(3)), ReadVersion: new(int64(0)), Stage: new(monitor.Projector), Since: new(subtractFromNow(18)),
		Message: "The projector could not apply one of its events, and holds back 2 events behind it.", Fix: new("freshet dlq retry 7"),
	}
	o.Projections = append(o.Projections, monitor.Projection{
		Name: "orders", Version: 2, Generation: "orders_g2", State: readdb.Building, AggregateTypes: []string{"order"},
		Progress: &readdb.Progress{Step: "reading the write model", Done: 620_000, Total: 1_000_000, SecondsLeft: new(23.0)},
	}, monitor.Projection{
		Name: "customers", Version: 4, Generation: "customers_g3", State: readdb.Serving, AggregateTypes: []string{"customer", "order"},
		FreshnessSeconds: new(0.2), Verifying: &readdb.Progress{Step: "comparing", Done: 9000, Total: 40_000},
	})
	value := []byte(`{"eventId":"0199c1de-7a10-7c55-9a53-5f1e0b6f4a21","aggregateId":"order-48210","version":1,"type":"OrderPlaced","schemaVersion":1,"data":{"currency":"GBP"}}`)
	f.letters = []readdb.DeadLetterPreview{
		{Head: value, Size: int64(len(value)),
			ID: 7, Reason: readdb.Failed, Error: `new row for relation "orders" violates check constraint "total_is_positive" (SQLSTATE 23514)`,
			AggregateID: new("order-48210"), Version: new(int64(1)), Waiting: 2, Traceparent: []byte("00-" + traceID + "-00f067aa0ba902b7-01")},
		{Head: value[:90], Size: 900_000, ID: 8, Reason: readdb.Conflict, Error: "another event had version 2", AggregateID: new("order-48217")},
		{Head: []byte("\x00\xff\xfe"), Size: 3, ID: 9, Reason: readdb.Unreadable, Error: "the value is no JSON"},
	}
	for i := range f.letters {
		l := &f.letters[i]
		l.Projection, l.AggregateType, l.ParkedAt, l.Partition, l.Offset = "orders", "order", subtractFromNow(18-float64(i)), 4, 918_273
	}
	return f
}

func newRestoredFixture() *fixture {
	f := newHealthyFixture()
	o := &f.overview
	o.State, o.StaleObjects, o.Projections[0].Incomplete = monitor.Down, nil, true
	o.FreshnessSeconds, o.Projections[0].FreshnessSeconds = new(7000.0), new(7000.0)
	o.Reasons = []monitor.Reason{{
		Code: "read-model-restored", Stage: monitor.ReadDB, Since: subtractFromNow(9), StopsEvents: true, Fix: "freshet rebuild orders",
		Message: "orders_g1 lacks events that have left the outbox: the read database was restored or emptied. A projector rebuilds it.",
	}}
	return f
}

func newUnreachableDatabaseFixture() *fixture {
	f := newHealthyFixture()
	o := &f.overview
	o.Status = monitor.Status{State: monitor.Down, StaleAfterSeconds: 5, Connector: o.Connector, SlotRetainedBytes: o.SlotRetainedBytes, Reasons: []monitor.Reason{{
		Code: "read-db-down", Stage: monitor.ReadDB, Since: subtractFromNow(300), StopsEvents: true, Fix: "freshet stack start read-db",
		Message: "The read database cannot be used: failed to connect to `user=freshet_monitor database=freshet`: 127.0.0.1:5434 (127.0.0.1): dial error: connection refused",
	}}}
	o.Rates.Read, f.err = nil, context.DeadlineExceeded
	for i := len(o.History) - 60; i < len(o.History); i++ {
		o.History[i].FreshnessSeconds, o.History[i].Read = nil, nil
	}
	return f
}

// newMarkupFixture has markup, and one long word, in every field that can contain user input.
func newMarkupFixture() *fixture {
	f, text := newDegradedFixture(), markup+strings.Repeat("w", 400)
	f.overview.Reasons[0].Message, f.overview.Oldest[0].ID, f.explanation.Message = text, text, text
	f.letters[0].Error, f.letters[0].AggregateID, f.letters[0].Head = text, &text, []byte(text)
	return f
}
