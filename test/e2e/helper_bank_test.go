package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/sampledata"
	"freshet.test/freshet/test/testutil"
)

const (
	bankTotal       = 200_000
	bankWriterCount = 3
	transferRate    = 50 // per second
)

// A transfer moves money between a plain table, a partitioned one and one without a key, and increments its writer's counter.
// Writer 0 is for a test's own statements.
const bankSchemaSQL = `
	create table branches (id integer primary key, name text);
	create table accounts (id integer primary key, branch_id integer references branches, balance bigint, note integer default 0);
	create table savings (id integer primary key, balance bigint) partition by range (id);
	create table savings_low partition of savings for values from (1) to (51);
	create table savings_high partition of savings for values from (51) to (101);
	create table cash (writer integer, amount bigint);
	create table counters (writer integer primary key, version bigint);
	insert into branches values (0, 'a'), (1, 'B'), (2, 'c');
	insert into accounts select n, n % 3, 1000 from generate_series(1, 100) n;
	insert into savings select n, 1000 from generate_series(1, 100) n;
	insert into counters select n, 0 from generate_series(0, 3) n;
	create function transfer(writer_id integer, account_id integer, savings_id integer, amount bigint) returns bigint
	language plpgsql set search_path from current as $$
	declare
		new_version bigint;
		deposit bigint;
	begin
		update counters set version = version + 1 where writer = writer_id returning version into new_version;
		with deleted as (delete from cash where writer = writer_id and new_version % 4 = 0 returning cash.amount)
		select coalesce(sum(deleted.amount), 0) into deposit from deleted;
		update accounts set balance = balance + deposit - amount - 1, note = note + 1 where id = account_id;
		update savings set balance = balance + amount where id = savings_id;
		insert into cash values (writer_id, 1);
		return new_version;
	end $$`

const oneTransferSQL = `select transfer(0, 1, 1, 7)`

// applyBank applies the projection bank, whose balances always add up to bankTotal.
func (f *fixture) applyBank() sqlFixture {
	s := f.newSQLFixture("bank")
	s.commitChange(bankSchemaSQL)
	s.views = []sampledata.View{
		{Name: "holdings", Query: `select 'accounts' as kind, sum(balance) as amount from bank_source.accounts
			union all select 'savings', sum(balance) from bank_source.savings union all select 'cash', sum(amount) from bank_source.cash`},
		{Name: "branch_totals", Query: `select name, sum(balance) as amount, min(balance), count(*)
			from bank_source.accounts a join bank_source.branches b on b.id = branch_id group by name`},
		{Name: "balances", Query: `select id, a.balance + s.balance as amount from bank_source.accounts a join bank_source.savings s using (id)`},
		{Name: "progress", Query: `select writer, version from bank_source.counters`},
	}
	s.applyFile()
	return s
}

// bankState is what one statement reads from the views.
type bankState struct {
	// totals has the same sum from three combinations of views.
	totals    []int64
	versions  []int64
	freshAsOf *time.Time
}

const readBankSQL = `
	select array[
			(select coalesce(sum(amount), 0) from bank.holdings),
			(select coalesce(sum(amount), 0) from (select amount from bank.branch_totals union all select amount from bank.holdings where kind <> 'accounts') t),
			(select coalesce(sum(amount), 0) from (select amount from bank.balances union all select amount from bank.holdings where kind = 'cash') t)]::bigint[],
		array(select version from bank.progress order by writer), (select fresh_as_of from bank.freshness)`

type transferAck struct {
	version int64
	token   string
	ackedAt time.Time
}

// transferChecker runs transfers and concurrently checks the views of bank: the total, tokens, freshness, and that no counter decreases.
type transferChecker struct {
	bank                     sqlFixture
	writeDB, readDB          *pgxpool.Pool
	stopWriting, stopReading func()
	// allowsRegression is set while the read database is restored or emptied. Counters may then decrease, and views that
	// claim no freshness may have any content.
	allowsRegression atomic.Bool
	// lastError is the latest failure of a transfer or a read.
	lastError atomic.Pointer[error]

	readCount, tokenReadCount, freshnessCheckCount, violationCount atomic.Int64

	mu sync.Mutex
	// acks is indexed by writer, and in commit order.
	acks [1 + bankWriterCount][]transferAck
}

func (s sqlFixture) startTransfers(transfersPerSecond int) *transferChecker {
	openPool := func(databaseURL string) *pgxpool.Pool {
		pool, err := pgxpool.New(s.t.Context(), databaseURL)
		require.NoError(s.t, err)
		s.t.Cleanup(pool.Close)
		return pool
	}
	checker := &transferChecker{bank: s, writeDB: openPool(s.WriteDB), readDB: openPool(s.ReadDB)}
	ticks := time.Tick(time.Second / time.Duration(transfersPerSecond))
	checker.stopWriting = s.startWorkers(bankWriterCount, func(index int) {
		<-ticks
		checker.recordError(checker.runTransfer(1 + index))
	})
	var previous [2]bankState
	checker.stopReading = s.startWorkers(len(previous), func(reader int) {
		checker.recordError(checker.checkRead(&previous[reader], reader == 1))
		time.Sleep(20 * time.Millisecond)
	})
	checker.waitForTransfers()
	return checker
}

func (checker *transferChecker) recordError(err error) {
	if err != nil {
		checker.lastError.Store(&err)
	}
}

func (checker *transferChecker) reportViolation(format string, args ...any) {
	if checker.violationCount.Add(1) <= 5 {
		checker.bank.t.Errorf("at %s: %s", time.Now().Format(time.StampMilli), fmt.Sprintf(format, args...))
	}
}

func (checker *transferChecker) runTransfer(writer int) error {
	ctx, cancel := context.WithTimeout(context.Background(), testutil.Timeout)
	defer cancel()
	var a transferAck
	if err := checker.writeDB.QueryRow(ctx, `select bank_source.transfer($1, $2, $3, $4), freshet.get_token()`,
		writer, 1+rand.IntN(100), 1+rand.IntN(100), rand.IntN(201)-100).Scan(&a.version, &a.token); err != nil {
		return err
	}
	a.ackedAt = time.Now()
	checker.mu.Lock()
	defer checker.mu.Unlock()
	checker.acks[writer] = append(checker.acks[writer], a)
	return nil
}

// findLastAck returns the last acknowledgment of writer before a time, or the zero value.
func (checker *transferChecker) findLastAck(writer int, before time.Time) transferAck {
	checker.mu.Lock()
	defer checker.mu.Unlock()
	acks := checker.acks[writer]
	if i, _ := slices.BinarySearchFunc(acks, before, func(a transferAck, at time.Time) int { return a.ackedAt.Compare(at) }); i > 0 {
		return acks[i-1]
	}
	return transferAck{}
}

func (checker *transferChecker) countTransfers() (count int) {
	checker.mu.Lock()
	defer checker.mu.Unlock()
	for _, acks := range checker.acks {
		count += len(acks)
	}
	return count
}

// waitForTransfers returns once 30 more transfers have committed.
func (checker *transferChecker) waitForTransfers() {
	expectedCount := checker.countTransfers() + 30
	testutil.WaitUntil(checker.bank.t, func() error {
		if count := checker.countTransfers(); count < expectedCount {
			return fmt.Errorf("expected %d transfers, got %d; last error: %w", expectedCount, count, checker.getLastError())
		}
		return nil
	})
}

func (checker *transferChecker) getLastError() error {
	if err := checker.lastError.Load(); err != nil {
		return *err
	}
	return nil
}

// checkRead reads the views, after the latest token of a random writer if usesToken is true, and replaces previous.
func (checker *transferChecker) checkRead(previous *bankState, usesToken bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), testutil.Timeout)
	defer cancel()
	conn, err := checker.readDB.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	tokenWriter := 1 + rand.IntN(bankWriterCount)
	awaited := checker.findLastAck(tokenWriter, time.Now())
	if usesToken = usesToken && awaited.token != ""; usesToken {
		const timeoutSQLState = "55000"
		if _, err := conn.Exec(ctx, waitForTokenSQL, "bank", awaited.token, time.Second); getSQLState(err) == timeoutSQLState {
			return nil
		} else if err != nil {
			return err
		}
	}
	var state bankState
	if err := conn.QueryRow(ctx, readBankSQL).Scan(&state.totals, &state.versions, &state.freshAsOf); err != nil {
		return err
	}
	if checker.allowsRegression.Load() {
		if *previous = (bankState{}); state.freshAsOf == nil {
			return nil
		}
	}
	checker.readCount.Add(1)
	if !slices.Equal(state.totals, []int64{bankTotal, bankTotal, bankTotal}) || len(state.versions) != len(checker.acks) {
		checker.reportViolation("the total varied: expected %d, got %v with the counters %v", bankTotal, state.totals, state.versions)
		return nil
	}
	if usesToken {
		if checker.tokenReadCount.Add(1); state.versions[tokenWriter] < awaited.version {
			checker.reportViolation("a stale token read: writer %d has version %d, and its token %d", tokenWriter, state.versions[tokenWriter], awaited.version)
		}
	}
	checker.checkCounters(*previous, state)
	if !checker.allowsRegression.Load() {
		*previous = state
	}
	return nil
}

func (checker *transferChecker) checkCounters(previous, state bankState) {
	for writer, version := range state.versions {
		if previous.versions != nil && version < previous.versions[writer] {
			checker.reportViolation("a regression in the views: the counters went from %v to %v", previous.versions, state.versions)
		}
		if state.freshAsOf == nil {
			continue
		}
		if covered := checker.findLastAck(writer, *state.freshAsOf); version < covered.version {
			checker.reportViolation("a false Fresh-As-Of: writer %d has version %d as of %v, but %d was acknowledged at %v",
				writer, version, state.freshAsOf, covered.version, covered.ackedAt)
		} else if covered.version > 0 {
			checker.freshnessCheckCount.Add(1)
		}
	}
}

// stopAndVerify waits until the views are fresh under traffic, and stops it. The first comparison after that must succeed.
func (checker *transferChecker) stopAndVerify() {
	t := checker.bank.t
	t.Helper()
	checker.bank.waitUntilViewsFresh()
	checker.stopWriting()
	checker.bank.requireEqualOnceFresh()
	testutil.WaitUntil(t, func() error {
		if tokenReads, freshnessChecks := checker.tokenReadCount.Load(), checker.freshnessCheckCount.Load(); !t.Failed() && min(tokenReads, freshnessChecks) == 0 {
			return fmt.Errorf("expected both kinds of check to have run, got %d token reads and %d freshness checks; last error: %w", tokenReads, freshnessChecks, checker.getLastError())
		}
		return nil
	})
	checker.stopReading()
}

// wrapInTransfers returns a step that runs injectFault under checked transfers.
func wrapInTransfers(injectFault func(sqlFixture, *transferChecker)) func(sqlFixture) {
	return func(s sqlFixture) {
		checker := s.startTransfers(transferRate)
		injectFault(s, checker)
		checker.stopAndVerify()
	}
}
