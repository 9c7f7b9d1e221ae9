package ownservers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/service"
	"freshet.test/freshet/test/testutil"
)

// desk is an existing service that adopts Freshet. Its database owner runs the migration, and its connector uses the
// worker's credentials.
type desk struct {
	*deployment
	ticketCount, customerCount int
	writeDB, readDB            *pgxpool.Pool
	writeCount                 atomic.Int64
}

func testAdoption(t *testing.T, env *environment) {
	d := &desk{deployment: env.newDeployment(t, "desk", workerKafkaUser), ticketCount: 20_000}
	if *withChaos {
		d.ticketCount = 1_000_000
	}
	d.customerCount = d.ticketCount / 20
	d.connectorOverrides = []string{"database.user=desk_debezium", "database.sslrootcert=" + d.resolvePath("ca.pem"), "producer.override.batch.size="}
	d.writeDB, d.readDB = openPool(t, d.formatPooledURL("command", "write")), openPool(t, d.formatPooledURL("query", "read"))
	d.execAsSuperuser(t, "desk_write", "alter role desk_owner noreplication; revoke desk_projector from desk_owner; set role desk_owner", deskTables, fmt.Sprintf(`
		insert into customers select md5(n::text)::uuid, 'Company ' || n from generate_series(0, %[1]d - 1) as n;
		insert into tickets (customer_id, title, open) select md5((n %% %[1]d)::text)::uuid, 'Ticket ' || n, n %% 3 = 0 from generate_series(1, %[2]d) as n;
		analyze customers, tickets;
		grant select, insert, update, delete on customers, tickets to desk_command;
		grant select on customers, tickets to freshet_projector`, d.customerCount, d.ticketCount))

	d.runCommand(t, d.getOwnerVariables(), "freshet migrate --aggregate ticket --aggregate customer --partitions 2")
	stopWriting := d.startWriters(t)
	d.startService(t, "monitor", d.getMonitorVariables(), "freshet monitor")
	measurePhase := func(phase string, work func()) {
		startedAt, before := time.Now(), d.writeCount.Load()
		work()
		writeCount := d.writeCount.Load() - before
		if writeCount == 0 {
			t.Errorf("no write was committed during the %s", phase)
		}
		t.Logf("%s of %d tickets and %d customers: %v, under %d writes; the projector's peak memory is %s",
			phase, d.ticketCount, d.customerCount, time.Since(startedAt).Round(100*time.Millisecond), writeCount, d.readPeakMemory())
	}
	testBinary, err := os.Executable()
	require.NoError(t, err)
	measurePhase("backfill", func() {
		projectorURL := d.startService(t, "projector", d.getProjectorVariables().withOverrides(projectorVariable+"=1"), testBinary)
		testutil.WaitUntilWithTimeout(t, 5*testutil.Timeout, func() error {
			_, _, err := d.sendRequest(http.MethodGet, projectorURL+"/readyz", "")
			return err
		})
	})
	measurePhase("verification", func() { d.runCommand(t, d.getProjectorVariables(), "freshet verify") })
	testutil.RunStep(t, "a ticket shows its customer's new name", d.testRename)
	stopWriting()
	testutil.RunStep(t, "the read model equals the tables", d.waitUntilTablesMatch)

	testutil.RunStep(t, "doctor reports the privileges that the owner lacks", func(t *testing.T) {
		failedChecks := d.listFailedChecks(t, d.getDoctorVariables())
		if len(failedChecks) != 2 || failedChecks[0].Name != "slot-healing" || failedChecks[1].Name != "owner-access" {
			t.Fatalf("unexpected failed checks: %+v", failedChecks)
		}
		d.execAsSuperuser(t, "desk_write", failedChecks[0].Fix, failedChecks[1].Fix)
		d.waitUntilHealthy(t)
	})
	testutil.RunStep(t, "verify finds the writes of a replica that lacks Append", func(t *testing.T) {
		_, err := d.writeDB.Exec(t.Context(), `update customers set name = 'Changed without an event' where id = md5('1')::uuid`)
		require.NoError(t, err)
		d.expectCommandFailure(t, d.getProjectorVariables(), "freshet verify", "c4ca4238-a0b9-2382-0dcc-509a6f75849b")
		d.runCommand(t, d.getProjectorVariables(), "freshet verify --repair")
		d.waitUntilTablesMatch(t)
	})
	if *withChaos {
		testutil.RunStep(t, "the owner may reset the connector", func(t *testing.T) {
			d.runCommand(t, d.getOwnerVariables(), "freshet connector reset")
			d.testRename(t)
		})
	}
	d.fetchConnectorResources(t)
}

func openPool(t *testing.T, address string) *pgxpool.Pool {
	pool, err := service.Database(address).Open(t.Context())
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// commitChange runs statement and outbox.Append in one transaction. It returns pgx.ErrNoRows if no row was changed.
func (d *desk) commitChange(ctx context.Context, aggregateType, eventType string, data any, statement string, args ...any) (tokens []event.Token, _ error) {
	err := pgx.BeginFunc(ctx, d.writeDB, func(tx pgx.Tx) (err error) {
		var id string
		if err := tx.QueryRow(ctx, statement+" returning id::text", args...).Scan(&id); err != nil {
			return err
		}
		tokens, err = outbox.Append(ctx, tx, outbox.Event{Aggregate: event.Aggregate{Type: aggregateType, ID: id}, Type: eventType, Data: data})
		return err
	})
	return tokens, err
}

func (d *desk) renameCustomer(ctx context.Context, customer int, name string) ([]event.Token, error) {
	return d.commitChange(ctx, "customer", "Renamed", renamed{name}, `update customers set name = $1 where id = md5($2)::uuid`, name, fmt.Sprint(customer))
}

// startWriters inserts, updates and deletes random rows until stop is called. It never renames customer 0.
func (d *desk) startWriters(t *testing.T) (stop func()) {
	const firstCustomer = "cfcd2084-95d5-65ef-66e7-dff9f98764da"
	ctx := context.WithoutCancel(t.Context())
	writeRandomChange := func() (err error) {
		switch id := 1 + rand.IntN(d.ticketCount); rand.IntN(10) {
		case 0:
			_, err = d.commitChange(ctx, "ticket", "Deleted", struct{}{}, `delete from tickets where id = $1`, id)
		case 1:
			_, err = d.commitChange(ctx, "ticket", "Opened", opened{firstCustomer, "New", true}, `insert into tickets (customer_id, title, open) values ($1, 'New', true)`, firstCustomer)
		case 2, 3:
			_, err = d.renameCustomer(ctx, 1+rand.IntN(d.customerCount-1), fmt.Sprint("Renamed ", id))
		default:
			_, err = d.commitChange(ctx, "ticket", "Toggled", struct{}{}, `update tickets set open = not open where id = $1`, id)
		}
		return err
	}
	var stopped atomic.Bool
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for ticks := time.Tick(20 * time.Millisecond); !stopped.Load(); <-ticks {
				if err := writeRandomChange(); err == nil {
					d.writeCount.Add(1)
				} else if !errors.Is(err, pgx.ErrNoRows) {
					t.Error(err)
					return
				}
			}
		})
	}
	stop = func() { stopped.Store(true); writers.Wait() }
	t.Cleanup(stop)
	return stop
}

func (d *desk) testRename(t *testing.T) {
	guard := fresh.New(d.readDB, "desk")
	go guard.Run(t.Context())
	name := fmt.Sprint("Company ", rand.Int())
	tokens, err := d.renameCustomer(t.Context(), 0, name)
	require.NoError(t, err)
	require.NoError(t, guard.Await(t.Context(), testutil.Timeout, tokens...))
	var actual string
	require.NoError(t, d.readDB.QueryRow(t.Context(),
		`select name from desk.tickets t join desk.customers c on c.id = customer_id where c.id = md5('0')::uuid::text limit 1`).Scan(&actual))
	if actual != name {
		t.Errorf("got %q, expected %q", actual, name)
	}
}

// waitUntilTablesMatch compares digests of the two databases, independently of "freshet verify".
func (d *desk) waitUntilTablesMatch(t *testing.T) {
	computeDigest := func(db *pgxpool.Pool, query string) (sum string) {
		require.NoError(t, db.QueryRow(t.Context(), `select count(*) || ' rows, ' || sum(hashtextextended(r::text, 0)) from (`+query+`) as r`).Scan(&sum))
		return sum
	}
	for writeQuery, readQuery := range map[string]string{
		`table customers`: `table desk.customers`,
		`table tickets`:   `table desk.tickets`,
		`select customer_id, count(*) from tickets where open group by 1`: `table desk.open_tickets`,
	} {
		expected := computeDigest(d.writeDB, writeQuery)
		testutil.WaitUntil(t, func() error {
			if actual := computeDigest(d.readDB, readQuery); actual != expected {
				return fmt.Errorf("%s: got %s, expected %s", readQuery, actual, expected)
			}
			return nil
		})
	}
}

func (d *desk) readPeakMemory() string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.GetPID("desk-projector"))) // exists only on Linux
	if match := regexp.MustCompile(`VmHWM:\s+(.+)`).FindSubmatch(status); match != nil {
		return string(match[1])
	}
	return "unknown"
}
