package fresh

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The read database's clock cannot be stepped in a test, so these cases give the polls' results directly.
func TestAuditWaitConfirmsOnlyRoundsAfterArrival(t *testing.T) {
	// poll has milliseconds: since the request's arrival, and on the read database's clock.
	type poll struct{ elapsed, now, asOf, serverStart int64 }
	for name, polls := range map[string][]poll{ // only the last poll of each case confirms
		"steady clock":                  {{0, 9000, 8900, 0}, {110, 9110, 9100, 0}, {310, 9310, 9300, 0}},
		"backlog":                       {{0, 9000, 1000, 0}, {200, 9200, 4000, 0}, {400, 9400, 8999, 0}, {600, 9600, 9100, 0}},
		"step back during a round":      {{0, 9000, 8900, 0}, {110, 9110, 9100, 0}, {200, 9200, 9100, 0}, {310, 9310, 9300, 0}},
		"step back after the arrival":   {{0, 9000, 8900, 0}, {100, 5000, 0, 0}, {200, 5100, 4000, 0}, {400, 5300, 4900, 0}, {600, 5500, 5400, 0}},
		"step forward during a backlog": {{0, 9000, 1000, 0}, {200, 69200, 61100, 0}, {400, 69400, 61200, 0}, {600, 69600, 69500, 0}},
		"restore onto another clock":    {{0, 9000, 8900, 0}, {100, 9100, 8950, 0}, {900, 9900, 9800, 1}, {1000, 10000, 9950, 1}, {1200, 10200, 10150, 1}},
	} {
		wait := auditWait{startedAt: time.Now()}
		for i, p := range polls {
			v := &snapshot{readAt: wait.startedAt.Add(time.Duration(p.elapsed) * time.Millisecond)}
			v.Now, v.AsOf, v.ServerStart = time.UnixMilli(p.now), time.UnixMilli(p.asOf), time.UnixMilli(p.serverStart)
			require.Equal(t, i == len(polls)-1, wait.observeSnapshot(v), "%s, poll %d", name, i)
		}
	}
}
