package runner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/build"
	"freshet.test/freshet/projector/internal/model"
)

const (
	verifyInterval = 24 * time.Hour
	// Heartbeat records move the checkpoints every second while any projector consumes a generation.
	abandonTimeout = 10 * time.Second
)

var (
	errStarting = errors.New("it is starting")
	errNotBuilt = errors.New("a generation of its version is being built")
)

// observation is the input of one reconciliation.
type observation struct {
	definition  model.Definition
	generations []readdb.Generation
	consumers   []consumerState
	// writeServer is nil while the write database does not answer.
	writeServer *writedb.Server
	// now and startedAt are on this process's clock.
	now, startedAt                      time.Time
	hasReconciled, hasCheckedWriteModel bool

	// openErrors has the result of opening each generation that needs a consumer, by id.
	openErrors map[int32]error
	// checkpoints and readDBNow are read only for a damaged generation, or one that predates a restart.
	checkpoints map[int32][]readdb.Checkpoint
	readDBNow   time.Time

	// These describe the serving generation, if it has this version. err is set if they could not be read.
	hasLegacyViews, hasMissingViews, isIncomplete bool
	orphans                                       []readdb.Generation
	// restartDetectedAt is the write database's clock when its current start was first seen.
	restartDetectedAt time.Time
	err               error
}

type actionKind int

const (
	stopConsumer actionKind = iota
	startConsumer
	markServing
	saveDamage
	retireGeneration
	upgradeViews
	saveHeartbeat
	requestJob
	claimJobs
	dropGeneration
)

// action is one step of a reconciliation. Its kind determines which other fields are set.
type action struct {
	kind       actionKind
	generation readdb.Generation
	damage     error
	jobKind    readdb.JobKind
	request    readdb.JobRequest
}

// decideActions returns the steps that make this process match the read database, and why it is not ready, if it is
// not. A [model.ErrDefinition] stops the process. decideActions does no I/O and does not modify o.
func decideActions(o observation) (actions []action, notReady error) {
	if o.writeServer != nil {
		if err := readdb.CheckSource(o.generations, o.writeServer.SourceID); err != nil {
			o.generations = nil
			actions, _ = decideConsumers(o)
			return actions, err
		}
	}
	serving := readdb.FindServingGeneration(o.generations)
	incompatibility := build.CheckVersionCompatibility(o.definition, serving)
	if incompatibility != nil && !o.hasReconciled {
		return nil, fmt.Errorf("%w: %w", model.ErrDefinition, incompatibility)
	}
	actions, damage := decideConsumers(o)
	if incompatibility != nil {
		return actions, incompatibility
	}
	switch {
	case damage != nil:
	case o.hasLegacyViews:
		actions = append(actions, action{kind: upgradeViews})
	case o.hasMissingViews: // no write would ever notice a missing view, and only the next one a missing table
		damage = errors.New("a read table or its view is gone")
	}
	actions = append(actions, action{kind: saveHeartbeat})
	if !o.hasCheckedWriteModel {
		return actions, cmp.Or(o.err, errStarting) // the check may yet stop the process
	}

	if kind, request := decideJob(o, serving, damage); kind != "" {
		actions = append(actions, action{kind: requestJob, jobKind: kind, request: request})
	}
	actions = append(actions, action{kind: claimJobs})
	for _, g := range o.generations {
		if g.State == readdb.Retired {
			actions = append(actions, action{kind: dropGeneration, generation: g})
		}
	}
	for _, g := range o.orphans {
		actions = append(actions, action{kind: dropGeneration, generation: g})
	}
	switch {
	case o.err != nil:
		return actions, o.err
	case serving == nil || serving.Version != o.definition.Version:
		return actions, errNotBuilt
	case damage != nil:
		return actions, fmt.Errorf("%w: %w", errNotBuilt, damage)
	default:
		return actions, nil
	}
}

// isWritable reports whether this process should consume g.
func (o observation) isWritable(g readdb.Generation) bool {
	return o.definition.MatchesGeneration(g) && g.State != readdb.Retired && g.IsBackfilled
}

// findConsumer returns g's consumer, or nil if it has none or that must be replaced.
func (o observation) findConsumer(g readdb.Generation) *consumerState {
	i := slices.IndexFunc(o.consumers, func(c consumerState) bool {
		// After a restore, an id may stand for another generation.
		return c.generation.ID == g.ID && c.generation.CreatedAt.Equal(g.CreatedAt) && !postgres.IsSchemaMismatch(c.err)
	})
	if i < 0 {
		return nil
	}
	return &o.consumers[i]
}

// decideConsumers keeps one consumer for each writable generation, and no other. damage is why a rebuild is needed.
func decideConsumers(o observation) (actions []action, damage error) {
	for i, c := range o.consumers {
		if !slices.ContainsFunc(o.generations, func(g readdb.Generation) bool { return o.isWritable(g) && o.findConsumer(g) == &o.consumers[i] }) {
			actions = append(actions, action{kind: stopConsumer, generation: c.generation})
		}
	}
	for _, g := range o.generations {
		c, openErr := o.findConsumer(g), o.openErrors[g.ID]
		switch {
		case !o.isWritable(g):
		case c == nil && !g.HasEngineTables:
			damage = fmt.Errorf("%w: a table of %s is gone", model.ErrDamaged, g.Schema)
		case c == nil && errors.Is(openErr, model.ErrDefinition):
			// The cause is not wrapped, which would stop the process. If the code is at fault, the rebuild says so.
			cause := strings.TrimPrefix(openErr.Error(), model.ErrDefinition.Error()+": ")
			damage = fmt.Errorf("%w: a table of %s is gone or was altered: %s", model.ErrDamaged, g.Schema, cause)
		case c == nil && openErr == nil:
			actions = append(actions, action{kind: startConsumer, generation: g})
		case c == nil:
		case c.damage != nil:
			actions = append(actions, action{kind: saveDamage, generation: g, damage: c.damage})
			switch {
			case o.isOwnedByOtherCode(*c):
			case g.State == readdb.Serving:
				damage = c.damage
			default: // its job then starts again
				actions = append(actions, action{kind: retireGeneration, generation: g})
			}
		}
		if o.isWritable(g) && c != nil && g.State == readdb.Serving && !c.isServing {
			actions = append(actions, action{kind: markServing, generation: g})
		}
	}
	return actions, damage
}

// isOwnedByOtherCode reports whether c's generation was built by other code since this process started, and another
// projector still consumes it. Without this exception, two projectors with different functions would rebuild in turn
// for ever.
func (o observation) isOwnedByOtherCode(c consumerState) bool {
	if !errors.Is(c.damage, model.ErrCodeChanged) || o.readDBNow.Sub(c.generation.CreatedAt) > o.now.Sub(o.startedAt) {
		return false
	}
	return o.now.Sub(c.damagedAt) < abandonTimeout ||
		slices.ContainsFunc(o.checkpoints[c.generation.ID], func(c readdb.Checkpoint) bool { return o.readDBNow.Sub(c.MovedAt) < abandonTimeout })
}

// decideJob returns an empty kind if no job is due.
func decideJob(o observation, serving *readdb.Generation, damage error) (readdb.JobKind, readdb.JobRequest) {
	switch {
	case serving == nil:
		return readdb.Rebuild, readdb.JobRequest{Cause: "no generation serves"}
	case serving.Version < o.definition.Version:
		return readdb.Rebuild, readdb.JobRequest{Cause: "the projection has a new version"}
	case damage != nil:
		return readdb.Rebuild, readdb.JobRequest{Cause: readdb.SanitizeText(damage.Error())}
	case o.writeServer == nil || o.err != nil:
	case o.isIncomplete:
		return readdb.Rebuild, readdb.JobRequest{Cause: "the read database was restored or emptied, or rows were removed from the outbox"}
	case o.isRepairDue(*serving):
		return readdb.Verify, readdb.JobRequest{Cause: "the write database has restarted, failed over or been restored", WriteStart: &o.writeServer.StartedAt}
	case o.now.Sub(*cmp.Or(serving.VerifiedAt, &serving.CreatedAt)) > verifyInterval:
		return readdb.Verify, readdb.JobRequest{Cause: "a day has passed"}
	}
	return "", readdb.JobRequest{}
}

// isRepairDue reports whether the write database has restarted, and g has since read a new heartbeat record on every
// partition. Until then Kafka may hold events of lost commits, which would be applied after the repair.
func (o observation) isRepairDue(g readdb.Generation) bool {
	return !g.IsConsistentWithStart(o.writeServer.StartedAt) &&
		!slices.ContainsFunc(o.checkpoints[g.ID], func(c readdb.Checkpoint) bool { return c.Watermark.Before(o.restartDetectedAt) })
}

// decideReadiness combines the last reconciliation's result with what has happened since.
func decideReadiness(notReady, lastRebuildErr error, consumers []consumerState) error {
	causes := []error{notReady}
	if errors.Is(notReady, errNotBuilt) {
		causes = append(causes, lastRebuildErr)
	}
	for _, c := range consumers {
		if c.isServing {
			causes = append(causes, c.err)
		}
	}
	return errors.Join(causes...)
}
