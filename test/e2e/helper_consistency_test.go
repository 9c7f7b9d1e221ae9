package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
)

// consistencyChecker sends random commands and concurrently checks the query API's responses. It uses only the
// acknowledgments that the client received, and their times.
type consistencyChecker struct {
	fixture                  *fixture
	stopSending, stopReading func()
	// allowsRegression is set while an older read database replaces the current one. Versions may then decrease, but
	// tokens and Fresh-As-Of must still be honored.
	allowsRegression atomic.Bool
	readGate         sync.RWMutex

	tokenReadCount, freshnessCheckCount, violationCount atomic.Int64

	ackMu sync.Mutex
	acks  []ack
	// notFoundErrors has a message for each order that returned 404 when it had to be visible. Each is a violation
	// unless the order was deleted.
	notFoundErrors map[string]string
}

type ack struct {
	receipt
	ackedAt    time.Time
	isDeletion bool
}

// startConsistencyChecker starts the traffic at about commandsPerSecond acknowledged commands per second.
func (f *fixture) startConsistencyChecker(commandsPerSecond int) *consistencyChecker {
	checker := &consistencyChecker{fixture: f, notFoundErrors: map[string]string{}}
	ticks := time.Tick(time.Second / time.Duration(commandsPerSecond))
	checker.stopSending = f.startWorkers(4+commandsPerSecond/20, func(int) {
		checker.reportViolation(f.runLifecycle(func(r receipt) error {
			checker.recordAck(r)
			<-ticks
			return nil
		}))
	})
	var nextAckByReader [4]int
	checker.stopReading = f.startWorkers(len(nextAckByReader)+2+commandsPerSecond/100, func(reader int) {
		if reader < len(nextAckByReader) {
			// These readers check every acknowledged command as soon as Fresh-As-Of covers it.
			if a, _ := checker.getAck(nextAckByReader[reader]*len(nextAckByReader) + reader); a != nil && checker.readWithoutToken(*a) {
				nextAckByReader[reader]++
				return
			}
		} else if _, n := checker.getAck(0); n > 0 {
			latest, _ := checker.getAck(n - 1)
			old, _ := checker.getAck(rand.IntN(n))
			checker.readWithToken(*latest)
			checker.readWithoutToken(*old)
		}
		time.Sleep(25 * time.Millisecond)
	})
	return checker
}

func (checker *consistencyChecker) reportViolation(err error) {
	if err != nil && checker.violationCount.Add(1) <= 5 {
		checker.fixture.t.Errorf("at %s: %v", time.Now().Format(time.StampMilli), err)
	}
}

func (checker *consistencyChecker) isDeleted(id string) bool {
	checker.fixture.mu.Lock()
	defer checker.fixture.mu.Unlock()
	return checker.fixture.orders[id].Status == deletedStatus
}

func (checker *consistencyChecker) recordAck(r receipt) {
	a := ack{receipt: r, ackedAt: time.Now(), isDeletion: checker.isDeleted(r.OrderID)}
	checker.ackMu.Lock()
	defer checker.ackMu.Unlock()
	checker.acks = append(checker.acks, a)
}

// getAck returns the acknowledgment at index i, or nil if there is none yet, and the number of acknowledgments.
func (checker *consistencyChecker) getAck(i int) (_ *ack, count int) {
	checker.ackMu.Lock()
	defer checker.ackMu.Unlock()
	if i >= len(checker.acks) {
		return nil, len(checker.acks)
	}
	return &checker.acks[i], len(checker.acks)
}

// readOrder queries the order of a. isAvailable is false after a transport error or a 503 response.
func (checker *consistencyChecker) readOrder(a ack, headers ...string) (resp response, isAvailable bool) {
	checker.readGate.RLock()
	defer checker.readGate.RUnlock()
	resp = checker.fixture.sendQuery(formatOrderPath(a.OrderID), headers...)
	isAvailable = resp.status == http.StatusOK || resp.status == http.StatusNotFound
	if !isAvailable && resp.status != 0 && resp.status != http.StatusServiceUnavailable {
		checker.reportViolation(fmt.Errorf("reading %s: got %v", a.OrderID, resp))
	}
	return resp, isAvailable
}

func (checker *consistencyChecker) readWithToken(a ack) {
	resp, isAvailable := checker.readOrder(a, "Consistency-Token", a.Token, "Prefer", "wait=1")
	if !isAvailable {
		return
	}
	checker.tokenReadCount.Add(1)
	checker.checkIncludesAck(a, resp, "a stale token read")
	if resp, isAvailable := checker.readOrder(a); isAvailable && !checker.allowsRegression.Load() {
		checker.checkIncludesAck(a, resp, "a version regression in the read model")
	}
}

// readWithoutToken reports whether Fresh-As-Of covers a, and if so checks that the response includes it.
func (checker *consistencyChecker) readWithoutToken(a ack) bool {
	resp, isAvailable := checker.readOrder(a)
	if !isAvailable || !resp.isFreshAfter(a.ackedAt) {
		return false
	}
	checker.freshnessCheckCount.Add(1)
	checker.checkIncludesAck(a, resp, "a false Fresh-As-Of")
	return true
}

func (checker *consistencyChecker) checkIncludesAck(a ack, resp response, violation string) {
	newError := func() error {
		return fmt.Errorf("%s: version %d of %s was acknowledged at %s; got, as of %s, %v",
			violation, a.Version, a.OrderID, a.ackedAt.UTC().Format(time.RFC3339Nano), resp.header.Get("Fresh-As-Of"), resp)
	}
	var o order
	if resp.status == http.StatusNotFound {
		checker.ackMu.Lock()
		defer checker.ackMu.Unlock()
		checker.notFoundErrors[a.OrderID] = newError().Error()
	} else if err := resp.decodeJSON(&o); err != nil || a.isDeletion || o.Version < a.Version || len(o.History) != int(o.Version) {
		checker.reportViolation(newError())
	}
}

// pauseReadsDuring blocks reads during change, a manual edit of the tables, and for the 1 s that the query API may take
// to detect it.
func (checker *consistencyChecker) pauseReadsDuring(change func()) {
	checker.allowsRegression.Store(true)
	checker.readGate.Lock()
	defer checker.readGate.Unlock()
	change()
	time.Sleep(time.Second)
}

// stopAndVerify stops the traffic. Once Fresh-As-Of covers it, the first comparison with the model must succeed.
func (checker *consistencyChecker) stopAndVerify() {
	checker.fixture.t.Helper()
	checker.stopSending()
	checker.fixture.waitUntilFresh()
	checker.stopReading()
	require.NoError(checker.fixture.t, checker.fixture.compareWithModel())
	for id, message := range checker.notFoundErrors {
		if !checker.isDeleted(id) {
			checker.reportViolation(errors.New(message))
		}
	}
	if checker.tokenReadCount.Load() == 0 || checker.freshnessCheckCount.Load() == 0 {
		checker.fixture.t.Errorf("expected both kinds of check to have run, got %d token reads and %d Fresh-As-Of checks", checker.tokenReadCount.Load(), checker.freshnessCheckCount.Load())
	}
	checker.fixture.waitUntilHealthy()
}
