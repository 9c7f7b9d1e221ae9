package monitor

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/monitor/audit"
)

const (
	databaseInterval = 400 * time.Millisecond
	jvmInterval      = time.Second
	// maxConcurrentLookups is low because each open console repeats its lookups every second, and an explanation scans the
	// outbox.
	maxConcurrentLookups = 2
)

// Watcher is the service that "freshet monitor" runs. A pipeline may have several; only the one with the audit lease
// remediates.
type Watcher struct {
	pipeline *Pipeline
	// maxSlotLagBytes is how much WAL a connector that makes no progress may leave unconfirmed before its slot is dropped.
	maxSlotLagBytes int64

	auditor *audit.Auditor
	meters  *meters
	// lookupLimiter reserves database connections for the audit, regardless of the number of HTTP clients.
	lookupLimiter *semaphore.Weighted

	mu     sync.Mutex
	latest observation
	// recent has one observation for each poll of Kafka, oldest first.
	recent []observation
	// reasonStartTimes has the earliest Since of each current reason.
	reasonStartTimes map[reasonKey]time.Time
	history          history
}

type reasonKey struct {
	code  Code
	stage Stage
	fix   string
}

// NewWatcher polls every stage once, so that a status is available immediately.
func NewWatcher(ctx context.Context, p *Pipeline, staleAfter, inboxRetention time.Duration, maxSlotLagBytes int64) (*Watcher, error) {
	w := &Watcher{pipeline: p, maxSlotLagBytes: maxSlotLagBytes, latest: p.pollStages(ctx), lookupLimiter: semaphore.NewWeighted(maxConcurrentLookups)}
	w.auditor = &audit.Auditor{
		Databases: p.Databases, StaleAfter: staleAfter, InboxRetention: inboxRetention,
		OnResend: func(ctx context.Context, eventCount int) { w.meters.countRemediations(ctx, resend, eventCount) },
	}
	var err error
	w.meters, err = newMeters(ctx, w)
	return w, err
}

// RunLoops returns when ctx is canceled. Each stage has its own loop, so a server that hangs does not delay the other polls.
func (w *Watcher) RunLoops(ctx context.Context) {
	var loops sync.WaitGroup
	startLoop := func(interval time.Duration, action func()) {
		loops.Go(func() {
			for ticks := time.Tick(interval); ; {
				select {
				case <-ctx.Done():
					return
				case <-ticks:
					action()
				}
			}
		})
	}
	loops.Go(func() { w.auditor.RunAudits(ctx) })
	startLoop(databaseInterval, func() { storeResult(w, &w.latest.write, w.pipeline.pollWriteDB(ctx)) })
	startLoop(databaseInterval, func() {
		storeResult(w, &w.latest.read, w.pipeline.pollReadDB(ctx, w.getObservation().write.PruneNumber))
	})
	startLoop(time.Second, func() {
		storeResult(w, &w.latest.staleEstimate, w.pipeline.pollStaleEstimate(ctx, w.getObservation().read))
	})
	startLoop(jvmInterval, func() { storeResult(w, &w.latest.connect, w.pipeline.pollConnect(ctx)) })
	startLoop(jvmInterval, func() { w.updateKafka(w.pipeline.pollKafka(ctx, w.getObservation().listAggregateTypes())) })
	startLoop(jvmInterval, func() { storeResult(w, &w.latest.apis, w.pipeline.pollAPIs(ctx)) })
	for stage, field := range map[Stage]*evidence{WriteDB: &w.latest.writeEvidence, ReadDB: &w.latest.readEvidence} {
		startLoop(time.Second, func() {
			// Only this loop writes the field.
			if field.hasCause() || time.Since(field.collectedAt) > idleEvidenceInterval || w.getObservation().hasSymptoms() {
				storeResult(w, field, w.pipeline.collectEvidence(ctx, stage))
			}
		})
	}
	r := &remediator{pipeline: w.pipeline, meters: w.meters, maxSlotLagBytes: w.maxSlotLagBytes}
	startLoop(jvmInterval, func() { r.remediateIfLeader(ctx, w.getObservation(), w.auditor.IsLeader()) })
	var logged []Code
	startLoop(time.Second, func() {
		s := w.GetStatus()
		logged = logReasonChanges(logged, s)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.history.addSample(time.Now(), s.FreshnessSeconds, w.latest.getCounters())
	})
	loops.Wait()
}

func storeResult[T any](w *Watcher, field *T, result T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*field = result
}

// updateKafka also advances the baseline, to the latest observation that is about progressInterval old.
func (w *Watcher) updateKafka(result kafkaState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest.kafka, w.latest.baseline = result, nil
	w.recent = append(w.recent[max(0, len(w.recent)-int(progressInterval/jvmInterval)):], w.latest)
	if len(w.recent) > 1 {
		w.latest.baseline = new(w.recent[0])
	}
}

func (w *Watcher) getObservation() observation {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
}

// GetStatus returns a status that is at most a second old, unless a stage hangs.
func (w *Watcher) GetStatus() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.latest.buildStatus(w.auditor.StaleAfter)
	// While the read database is down, a reason's start time is only available in memory.
	startTimes := map[reasonKey]time.Time{}
	for i, r := range s.Reasons {
		key := reasonKey{r.Code, r.Stage, r.Fix}
		if first, seen := w.reasonStartTimes[key]; seen && first.Before(r.Since) && (r.StopsEvents || r.Code == apiDown.Code || r.Code == publicationBroken.Code || r.Code == projectionUnbuilt.Code) {
			s.Reasons[i].Since = first
		}
		startTimes[key] = s.Reasons[i].Since
	}
	w.reasonStartTimes = startTimes
	return s
}

// ExplainAggregate locates the pending change of aggregate a, using the latest observation.
func (w *Watcher) ExplainAggregate(ctx context.Context, a event.Aggregate) (Explanation, error) {
	if err := w.lookupLimiter.Acquire(ctx, 1); err != nil {
		return Explanation{}, err
	}
	defer w.lookupLimiter.Release(1)
	return w.pipeline.buildExplanation(ctx, a, w.getObservation(), w.GetStatus())
}

// CheckReadiness returns nil once some monitor's audit has a result.
func (w *Watcher) CheckReadiness(context.Context) error {
	o := w.getObservation()
	if err := errors.Join(o.write.err, o.read.err); err != nil {
		return err
	}
	if !o.read.hasLiveAuditor() || o.read.auditState.ByProjector || o.read.auditState.Findings == nil {
		return errors.New("the audit has no result")
	}
	return nil
}

func logReasonChanges(previous []Code, s Status) (current []Code) {
	for _, r := range s.Reasons {
		if current = append(current, r.Code); !slices.Contains(previous, r.Code) {
			slog.Warn(r.Message, "state", s.State, "code", r.Code, "stage", r.Stage, "fix", r.Fix)
		}
	}
	if len(previous) > 0 && len(current) == 0 {
		slog.Info("the pipeline has recovered", "state", s.State)
	}
	return current
}
