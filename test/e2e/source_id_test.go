package e2e

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"testing"

	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/test/testutil"
)

func TestProjectorSkipsRecordsOfOtherWriteDatabase(t *testing.T) {
	f := newFixture(t)
	resume := f.pauseConnector(t)
	f.placeOrder("own")
	record := f.listOutboxRows()[0]
	resume()
	sourceID := queryScalar[string](t, f.writeDB, `select source_id from freshet.deployment`)
	record.Key = f.formatID("foreign")
	record.Value = []byte(strings.NewReplacer(sourceID, "0123456789abcdef", f.formatID("own"), record.Key, record.ID, "01990000-0000-7000-8000-00000000f0e1").Replace(string(record.Value)))
	if bytes.Contains(record.Value, []byte(sourceID)) {
		t.Fatalf("the record still has the source id: %s", record.Value)
	}

	f.produceRecords(t, record)
	if reason := f.waitForReason(t, "foreign-records"); !strings.Contains(reason.Message, "0123456789abcdef") {
		t.Errorf("got %q, expected the other source id", reason.Message)
	}
	f.waitForConvergence()
	if resp := f.sendQuery(formatOrderPath(record.Key)); resp.status != http.StatusNotFound {
		t.Errorf("the foreign order: got %v", resp)
	}
	// The fix is to stop the other producer, which has sent nothing since.
	f.waitUntilReasonClears(t, "foreign-records")
}

func TestServicesRejectDatabaseOfOtherDeployment(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	f.runLifecycles(20)
	f.waitForConvergence()
	generation := f.getServingGeneration(t)

	// The write database now identifies itself as another deployment's, which has no such orders.
	sourceID := queryScalar[string](t, f.writeDB, `select source_id from freshet.deployment`)
	restore := execWithUndo(t, f.writeDB, `update freshet.deployment set source_id = 'other'`, `update freshet.deployment set source_id = '`+sourceID+`'`)
	f.waitForReason(t, "source-mismatch")
	f.expectCLIFailure(t, "belongs to another write database", "migrate")
	f.placeOrder("pending")
	for _, url := range f.ProjectorURLs {
		testutil.WaitUntil(t, func() error {
			if resp := sendRequest(http.MethodGet, url+"/readyz", nil); !strings.Contains(string(resp.body), "belongs to another write database") {
				return errors.New(resp.String())
			}
			return nil
		})
	}
	if count := queryScalar[int](t, f.writeDB, `select count(*) from outbox where aggregateid = $1`, f.formatID("pending")); count != 1 || f.getServingGeneration(t) != generation {
		t.Errorf("the outbox has %d of 1 rows, and %s serves in place of %s", count, f.getServingGeneration(t), generation)
	}
	restore() // the printed fix
	f.waitUntilReasonClears(t, "source-mismatch")
	f.waitForConvergence()

	// A second deployment, also without FRESHET_NAME but with a separate Connect cluster, uses the same topic name.
	execSQL(t, f.writeDB, `create database second`)
	execSQL(t, f.readDB, `create database second`)
	connector := f.ConnectURL + "/connectors/freshet-outbox"
	if resp := sendRequest(http.MethodDelete, connector, nil); resp.status != http.StatusNoContent {
		t.Fatal(resp)
	}
	second := f.GetServers()
	second.WriteDB, second.ReadDB = strings.Replace(f.WriteDB, "/freshet?", "/second?", 1), strings.Replace(f.ReadDB, "/freshet?", "/second?", 1)
	if _, err := provision.MigrateDeployment(t.Context(), second, provision.Plan{Aggregates: []string{"order"}, Partitions: 4}); err == nil ||
		!strings.Contains(err.Error(), "has records from another") {
		t.Errorf("got %v, expected an error for the non-empty topic", err)
	}
}
