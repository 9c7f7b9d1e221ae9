package runner

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/model"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// newHealthyObservation has generation 1 of version 2, which serves and has a consumer.
func newHealthyObservation() observation {
	writeStart := now.Add(-time.Hour)
	serving := readdb.Generation{
		ID: 1, Version: 2, Fingerprint: "f", State: readdb.Serving, SourceID: "s", CreatedAt: now.Add(-time.Minute),
		IsBackfilled: true, HasEngineTables: true, VerifiedStart: &writeStart,
	}
	return observation{
		definition:  model.Definition{Version: 2, Fingerprint: "f"},
		generations: []readdb.Generation{serving}, consumers: []consumerState{{generation: serving, isServing: true}},
		writeServer: &writedb.Server{SourceID: "s", StartedAt: writeStart},
		now:         now, readDBNow: now, startedAt: now.Add(-time.Second), hasReconciled: true, hasCheckedWriteModel: true,
		openErrors: map[int32]error{}, checkpoints: map[int32][]readdb.Checkpoint{},
	}
}

func formatActions(actions []action) string {
	names := map[actionKind]string{
		stopConsumer: "stop", startConsumer: "start", markServing: "markServing", saveDamage: "saveDamage", retireGeneration: "retire",
		upgradeViews: "upgradeViews", saveHeartbeat: "heartbeat", claimJobs: "claim", dropGeneration: "drop",
	}
	var words []string
	for _, a := range actions {
		word := names[a.kind] + string(a.jobKind)
		if a.generation.ID != 0 {
			word += fmt.Sprint(a.generation.ID)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestDecideActions(t *testing.T) {
	errCodeChanged, errQuery := fmt.Errorf("%w: %w", model.ErrDamaged, model.ErrCodeChanged), errors.New("the query failed")
	restartWriteServer := func(o *observation, watermark time.Time) {
		o.writeServer.StartedAt, o.restartDetectedAt, o.checkpoints[1] = now, now, []readdb.Checkpoint{{Watermark: watermark}}
	}
	for name, c := range map[string]struct {
		edit            func(*observation)
		expectedActions string
		expectedErr     error
	}{
		"healthy":                  {func(*observation) {}, "heartbeat claim", nil},
		"write database down":      {func(o *observation) { o.writeServer = nil }, "heartbeat claim", nil},
		"write model not checked":  {func(o *observation) { o.hasCheckedWriteModel, o.consumers = false, nil }, "start1 heartbeat", errStarting},
		"no generation":            {func(o *observation) { o.generations = nil }, "stop1 heartbeat rebuild claim", errNotBuilt},
		"older version serves":     {func(o *observation) { o.definition.Version, o.consumers = 3, nil }, "heartbeat rebuild claim", errNotBuilt},
		"newer version at startup": {func(o *observation) { o.definition.Version, o.hasReconciled = 1, false }, "", model.ErrDefinition},
		"changed fingerprint":      {func(o *observation) { o.definition.Fingerprint, o.hasReconciled = "g", false }, "", model.ErrDefinition},
		"another write database":   {func(o *observation) { o.writeServer.SourceID = "t" }, "stop1", readdb.ErrSourceMismatch},
		"id reused by a restore":   {func(o *observation) { o.generations[0].CreatedAt = now }, "stop1 start1 heartbeat claim", nil},
		"schema mismatch":          {func(o *observation) { o.consumers[0].err = &pgconn.PgError{Code: "42703"} }, "stop1 start1 heartbeat claim", nil},
		"missing view":             {func(o *observation) { o.hasMissingViews = true }, "heartbeat rebuild claim", errNotBuilt},
		"legacy views":             {func(o *observation) { o.hasLegacyViews, o.hasMissingViews = true, true }, "upgradeViews heartbeat claim", nil},
		"restored read database":   {func(o *observation) { o.isIncomplete = true }, "heartbeat rebuild claim", nil},
		"failed observation":       {func(o *observation) { o.isIncomplete, o.err = true, errQuery }, "heartbeat claim", errQuery},
		"orphan":                   {func(o *observation) { o.orphans = []readdb.Generation{{ID: 9}} }, "heartbeat claim drop9", nil},
		"restart before watermark": {func(o *observation) { restartWriteServer(o, now.Add(time.Second)) }, "heartbeat verify claim", nil},
		"restart after watermark":  {func(o *observation) { restartWriteServer(o, now.Add(-time.Second)) }, "heartbeat claim", nil},
		"daily verification":       {func(o *observation) { o.now = now.Add(verifyInterval) }, "heartbeat verify claim", nil},
		"damage":                   {func(o *observation) { o.consumers[0].damage = errCodeChanged }, "saveDamage1 heartbeat rebuild claim", model.ErrDamaged},
		"altered table": {func(o *observation) { o.consumers, o.openErrors[1] = nil, model.ErrDefinition },
			"heartbeat rebuild claim", model.ErrDamaged},
		"damage while building": {func(o *observation) {
			o.consumers[0].damage, o.generations[0].State = model.ErrDamaged, readdb.Building
		},
			"saveDamage1 retire1 heartbeat rebuild claim", errNotBuilt},
		"generation of other code": {func(o *observation) {
			o.consumers[0].damage, o.startedAt, o.checkpoints[1] = errCodeChanged, now.Add(-time.Hour), []readdb.Checkpoint{{MovedAt: now}}
		}, "saveDamage1 heartbeat claim", nil},
		"after a cutover": {func(o *observation) {
			next := o.generations[0]
			next.ID, o.generations[0].State = 2, readdb.Retired
			o.generations, o.consumers = append(o.generations, next), append(o.consumers, consumerState{generation: next})
		}, "stop1 markServing2 heartbeat claim drop1", nil},
	} {
		t.Run(name, func(t *testing.T) {
			o := newHealthyObservation()
			c.edit(&o)
			actions, notReady := decideActions(o)
			require.Equal(t, c.expectedActions, formatActions(actions))
			require.ErrorIs(t, notReady, c.expectedErr)
			require.Equal(t, errors.Is(c.expectedErr, model.ErrDefinition), errors.Is(notReady, model.ErrDefinition), "whether the process stops")
		})
	}
}

func TestSupersededVersionStopsConsumingButKeepsRunning(t *testing.T) {
	o := newHealthyObservation()
	o.generations[0].Version = 3
	actions, notReady := decideActions(o)
	require.Equal(t, "stop1", formatActions(actions))
	require.ErrorContains(t, notReady, "version 3 is serving")
	require.NotErrorIs(t, notReady, model.ErrDefinition)
}

func TestDecideReadiness(t *testing.T) {
	errRebuild, errConsumer := errors.New("the rebuild failed"), errors.New("the consumer failed")
	require.NoError(t, decideReadiness(nil, errRebuild, []consumerState{{isServing: true}, {err: errConsumer}}))
	require.ErrorIs(t, decideReadiness(nil, nil, []consumerState{{isServing: true, err: errConsumer}}), errConsumer)
	require.ErrorIs(t, decideReadiness(errNotBuilt, errRebuild, nil), errRebuild)
}
