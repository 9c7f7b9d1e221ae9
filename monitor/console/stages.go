package console

import (
	"slices"

	"freshet.test/freshet/monitor"
)

var stageNames = map[monitor.Stage]string{
	monitor.WriteDB: "Write DB", monitor.Connect: "Debezium", monitor.Kafka: "Kafka",
	monitor.Projector: "Projector", monitor.ReadDB: "Read DB", monitor.Monitor: "Monitor",
	monitor.CommandService: "Command service", monitor.QueryAPI: "Query API",
}

// stageView is one node of the pipeline diagram.
type stageView struct {
	ID            monitor.Stage
	Badge         badge
	Rate, Backlog metric
}

// metric has an empty Value if it cannot be measured.
type metric struct{ Value, Label string }

func newMetric[N any](value *N, format func(N) string, label string) metric {
	if value == nil {
		return metric{Label: label}
	}
	return metric{format(*value), label}
}

func (p *page) ListStages() []stageView {
	var parked *int64
	if p.DeadLetters != nil {
		parked = new(*p.DeadLetters + *p.Gaps)
	}
	stages := []stageView{
		{ID: monitor.WriteDB, Rate: newMetric(p.Rates.Written, formatRate, "written"), Backlog: newMetric(p.PendingEvents, monitor.FormatNumber, "not yet applied")},
		{ID: monitor.Connect, Rate: newMetric(p.Rates.Sent, formatRate, "sent"), Backlog: newMetric(p.SlotRetainedBytes, formatBytes, "of WAL held")},
		{ID: monitor.Kafka, Rate: newMetric(p.Rates.Sent, formatRate, "received"), Backlog: newMetric(p.ConsumerLag, monitor.FormatNumber, "unread")},
		{ID: monitor.Projector, Rate: newMetric(p.Rates.Read, formatRate, "read"), Backlog: newMetric(parked, monitor.FormatNumber, "parked")},
		{ID: monitor.ReadDB, Rate: newMetric(p.Rates.Read, formatRate, "committed"), Backlog: newMetric(p.StaleObjects, monitor.FormatNumber, "stale")},
	}
	for i, s := range stages {
		stages[i].Badge = p.getStageBadge(s.ID)
	}
	return stages
}

func (p *page) getStageBadge(s monitor.Stage) badge {
	stageReasons := slices.DeleteFunc(slices.Clone(p.Reasons), func(r monitor.Reason) bool { return r.Stage != s })
	switch {
	case slices.ContainsFunc(stageReasons, func(r monitor.Reason) bool { return r.StopsEvents }):
		return badge{bad, "Stuck here"}
	case len(stageReasons) > 0:
		return badge{warning, "Needs attention"}
	case s == monitor.Connect && p.Connector == nil, s == monitor.Projector && p.DeadLetters == nil: // it reports through the read database
		return badge{unknown, "Not known"}
	case p.State == monitor.Down:
		return badge{idle, "Up"}
	default:
		return badge{good, "Flowing"}
	}
}
