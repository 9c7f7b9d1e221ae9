package monitor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/postgres"
)

func (d *diagnosis) diagnoseServers() {
	for _, db := range []struct {
		err  error
		down ReasonKind
		name string
	}{{d.observed.write.err, writeDBDown, "write"}, {d.observed.read.err, readDBDown, "read"}} {
		switch {
		case db.err == nil || postgres.IsRowSecurityError(db.err):
		case postgres.IsSchemaMismatch(db.err):
			d.addReason(notMigrated.withStage(db.down.Stage).newReason(d.lastDeliveryAt, "The %s database lacks Freshet's tables or grants: %v", db.name, db.err))
		case isRejectedByRunningServer(db.err):
			r := db.down.newReason(d.lastDeliveryAt, "The %s database is running, but cannot be used: %v", db.name, db.err)
			r.Fix = "remove the cause that the message names, or correct FRESHET_" + strings.ToUpper(db.name) + "_DB"
			d.addReason(r)
		default:
			d.addReason(db.down.newReason(d.lastDeliveryAt, "The %s database cannot be used: %v", db.name, db.err))
		}
	}
	if d.observed.kafka.err != nil {
		d.addReason(kafkaDown.newReason(d.lastDeliveryAt, "Kafka does not answer: %v", d.observed.kafka.err))
	}
	for _, offsets := range d.observed.kafka.topics {
		if offsets.PartitionCount == 0 {
			d.addReason(topicMissing.newReason(d.lastDeliveryAt, "Kafka has no topic for the type %s. The monitor creates it again if it may.", offsets.AggregateType))
		}
	}
	if d.observed.kafka.lacksHeartbeatTopic() {
		d.addReason(topicMissing.newReason(d.lastDeliveryAt, "Kafka lacks the connector's heartbeat topic. The monitor creates it again if it may."))
	}
	if slot := d.observed.write.slot; slot != nil && slot.Lost {
		d.addReason(slotLost.newReason(d.lastDeliveryAt, "PostgreSQL has invalidated the connector's slot. The monitor drops it, and the outbox is sent again."))
	}
}

// isRejectedByRunningServer reports whether starting the server would not help, as with a wrong password, too many
// connections or a read-only database. Class 57 is a shutdown or a start, and class 08 may come from a pooler.
func isRejectedByRunningServer(err error) bool {
	serverErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && !strings.HasPrefix(serverErr.Code, "57") && !strings.HasPrefix(serverErr.Code, "08")
}

func (d *diagnosis) diagnoseConnector() {
	switch c := d.observed.connect; {
	case errors.Is(c.err, connect.ErrNoConnector):
		d.addReason(connectorMissing.newReason(d.lastDeliveryAt, "Kafka Connect does not have the connector, so events stay in the outbox. "+
			"If the worker has only just started, give it a few seconds first."))
	case c.State == connect.Paused || c.State == connect.Stopped:
		d.addReason(connectorPaused.newReason(d.lastDeliveryAt, "The connector is paused, so events stay in the outbox."))
	case d.observed.kafka.err != nil || d.observed.write.err != nil && c.err == nil:
		// Connect depends on both, and its state is unreliable while either is down.
	case c.err != nil:
		d.addReason(connectDown.newReason(d.lastDeliveryAt, "Kafka Connect does not answer, so events may stay in the outbox. The cause: %v", c.err))
	case c.State == connect.Failed:
		d.addReason(connectorFailed.newReason(d.lastDeliveryAt, "The connector has failed, and the monitor keeps restarting it: %s", c.Cause))
	case c.State != connect.Running:
		d.addReason(connectorStalled.newReason(d.lastDeliveryAt, "The connector is %s.", c.State))
	case d.observed.write.slot == nil:
		d.addReason(connectorStalled.newReason(d.lastDeliveryAt, "The connector has no replication slot yet."))
	}
}

func (d *diagnosis) diagnoseAPIs() {
	for _, probe := range d.observed.apis {
		if probe.err == nil {
			continue
		}
		r := apiDown.withStage(probe.stage).newReason(d.lastDeliveryAt, "%s does not answer: %v", probe.stage, probe.err)
		if probe.isRunning {
			if slices.ContainsFunc(d.reasons, func(r Reason) bool { return r.StopsEvents && r.Stage == probe.database }) {
				continue
			}
			r = apiDown.withStage(probe.stage).newReason(d.lastDeliveryAt, "The /readyz of %s answers %v", probe.stage, probe.err)
			r.Fix = "remove the cause that the message names, or see the log of " + string(probe.stage)
		} else if d.observed.startCommand == "" {
			r.Fix = fmt.Sprintf("start %s, or correct %s", probe.stage, probe.variable)
		}
		d.addReason(r)
	}
}
