package e2e

import (
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

var withJaeger = flag.Bool("jaeger", false, "also test against a real Jaeger, which takes minutes to build once")

const callerSpanID = "00f067aa0ba902b7"

type span struct{ traceID, id, parent, name string }

// spanSink receives OTLP over HTTP.
type spanSink struct {
	mu    sync.Mutex
	spans []span
}

func (s *spanSink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var export collector.ExportTraceServiceRequest
	if err := proto.Unmarshal(body, &export); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range export.GetResourceSpans() {
		var service string
		for _, attribute := range resource.GetResource().GetAttributes() {
			if attribute.GetKey() == "service.name" {
				service = attribute.GetValue().GetStringValue()
			}
		}
		for _, scope := range resource.GetScopeSpans() {
			for _, e := range scope.GetSpans() {
				s.spans = append(s.spans, span{
					hex.EncodeToString(e.GetTraceId()), hex.EncodeToString(e.GetSpanId()), hex.EncodeToString(e.GetParentSpanId()), service + ": " + e.GetName(),
				})
			}
		}
	}
}

func (s *spanSink) getTrace(id string) []span {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.spans), func(e span) bool { return e.traceID != id })
}

func newTraceHeader(traceID string) []string {
	return []string{"traceparent", "00-" + traceID + "-" + callerSpanID + "-01"}
}

// checkSpanChain returns an error unless trace is exactly a parent-child chain of names below callerSpanID.
func checkSpanChain(trace []span, names ...string) error {
	parent := callerSpanID
	for _, name := range names {
		i := slices.IndexFunc(trace, func(e span) bool { return e.parent == parent && e.name == name })
		if i < 0 || len(trace) != len(names) {
			return fmt.Errorf("got %v\nexpected the chain %q", trace, names)
		}
		parent = trace[i].id
	}
	return nil
}

var commandChain = []string{"commandsvc: POST /v1/orders", "commandsvc: append order", "projector: process order"}

func TestBatchedCommandsKeepSeparateTraces(t *testing.T) {
	f := newFixture(t)
	formatTraceID := func(i int) string { return fmt.Sprintf("%x%026d", f.currency, i) }
	sendTraced := func(i int) error {
		c := newPlaceCommand(f.newOrder(i))
		c.headers = newTraceHeader(formatTraceID(i))
		_, err := f.trySendCommand(c)
		return err
	}
	// Send one command in isolation, and then many that share commits and batches.
	const batchSize = 100
	require.NoError(t, sendTraced(batchSize))
	f.waitForConvergence()
	resume := f.pauseConnector(t)
	runConcurrently(t, batchSize, sendTraced)
	resume()
	for i := range batchSize + 1 {
		testutil.WaitUntil(t, func() error { return checkSpanChain(spans.getTrace(formatTraceID(i)), commandChain...) })
	}

	f.sendQuery(formatOrderPath(f.formatID(0)), newTraceHeader(formatTraceID(999))...)
	testutil.WaitUntil(t, func() error {
		return checkSpanChain(spans.getTrace(formatTraceID(999)), "queryapi: GET /v1/orders/:id", "queryapi: select order")
	})
}

func TestErrorLogIncludesTraceID(t *testing.T) {
	f := newFixture(t)
	const traceID = "feedfacefeedfacefeedfacefeedface"
	execSQL(t, f.writeDB, `alter table orders add constraint broken check (currency <> '`+f.currency+`') not valid`)
	defer execSQL(t, f.writeDB, `alter table orders drop constraint broken`)
	f.postCommand("/v1/orders", f.newOrder("a"), newTraceHeader(traceID)...).expectProblem(t, 500, "internal", "")

	log, err := os.ReadFile(f.GetLogPath(stack.Commandsvc))
	require.NoError(t, err)
	found := false
	for text := range strings.Lines(string(log)) {
		var entry map[string]any
		require.NoError(t, json.Unmarshal([]byte(text), &entry))
		found = found || entry["trace_id"] == traceID && strings.Contains(fmt.Sprint(entry["error"]), "broken")
	}
	if !found {
		t.Errorf("no entry has the trace id and the cause:\n%s", log)
	}
}

func TestJaegerShowsTrace(t *testing.T) {
	if !*withJaeger {
		t.Skip("pass -jaeger to run it")
	}
	p, err := startPipeline(stack.Options{Dir: t.TempDir(), Jaeger: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, p.StopAllComponents()) }()
	f := p.newFixture(t)
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	f.postCommand("/v1/orders", f.newOrder("a"), newTraceHeader(traceID)...).requireReceipt(t)
	sendRequest(http.MethodGet, p.JaegerURL+"/api/traces/"+traceID, nil, "Host", "other.example").expectProblem(t, 403, "foreign-host", "")

	testutil.WaitUntil(t, func() error {
		var found struct {
			Data []struct {
				Spans []struct {
					SpanID, OperationName, ProcessID string
					References                       []struct{ SpanID string }
				}
				Processes map[string]struct{ ServiceName string }
			}
		}
		resp := sendRequest(http.MethodGet, p.JaegerURL+"/api/traces/"+traceID, nil)
		if err := json.Unmarshal(resp.body, &found); err != nil || len(found.Data) != 1 {
			return fmt.Errorf("got %v", resp)
		}
		var trace []span
		for _, e := range found.Data[0].Spans {
			for _, parent := range e.References {
				trace = append(trace, span{traceID, e.SpanID, parent.SpanID, found.Data[0].Processes[e.ProcessID].ServiceName + ": " + e.OperationName})
			}
		}
		return checkSpanChain(trace, commandChain...)
	})
}
