package console

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/monitor/audit"
)

const (
	expandedStaleRowCount = 8
	// maxUnlabeledCountAge is the age from which the stale count is shown with its age.
	maxUnlabeledCountAge = 2 * time.Second
)

// page is the templates' data.
type page struct {
	monitor.Overview
	DeadLetterPreviews []readdb.DeadLetterPreview
	DeadLettersErr     error

	RequestedAggregate event.Aggregate
	Explanation        monitor.Explanation
	ExplainErr         error

	// Show is the value of showParameter.
	Show string

	Jaeger Jaeger
}

// severity selects both a color and an icon, so that color is never the only indicator.
type severity string

const (
	good    severity = "good"
	warning severity = "warning"
	bad     severity = "bad"
	waiting severity = "waiting"
	unknown severity = "unknown"
	idle    severity = "idle"
)

// badge is a short status label.
type badge struct {
	Severity severity
	Text     string
}

// assessment is a badge with an explanatory sentence.
type assessment struct {
	badge
	Detail string
}

func (p *page) GetStateBadge() badge {
	return map[monitor.State]badge{
		monitor.OK: {good, "Healthy"}, monitor.Degraded: {warning, "Needs attention"}, monitor.Down: {bad, "Events are not arriving"},
	}[p.State]
}

// FormatStaleCountAge returns "" for a count that is exact and recent, or unknown.
func (p *page) FormatStaleCountAge() string {
	if p.StaleObjectsEstimated {
		return "by estimate"
	}
	if p.StaleObjectsAsOf == nil || p.Now.Sub(*p.StaleObjectsAsOf) <= maxUnlabeledCountAge {
		return ""
	}
	return "as of " + p.FormatAge(*p.StaleObjectsAsOf).Text + " ago"
}

func (p *page) AssessFreshness() assessment {
	switch countAge := p.FormatStaleCountAge(); {
	case isPositive(p.StaleObjects) && countAge != "":
		return assessment{badge{bad, "No"}, fmt.Sprintf("Changes to %s are overdue, %s.", monitor.FormatCount(*p.StaleObjects, "object"), countAge)}
	case isPositive(p.StaleObjects):
		return assessment{badge{bad, "No"}, fmt.Sprintf("Changes to %s are overdue.", monitor.FormatCount(*p.StaleObjects, "object"))}
	case p.FreshnessSeconds == nil:
		return assessment{badge{unknown, "Not known"}, "There is no read model to measure just now."}
	case slices.ContainsFunc(p.Projections, func(p monitor.Projection) bool { return p.State == readdb.Serving && p.FailingView != "" }):
		return assessment{badge{bad, "No"}, "A view fails, so its projection no longer changes."}
	case *p.FreshnessSeconds > p.StaleAfterSeconds:
		return assessment{badge{warning, "Not confirmed"}, "Nothing has confirmed the read model within the window."}
	case p.State == monitor.Down:
		return assessment{badge{warning, "For now"}, "No change is overdue yet, but new ones do not arrive."}
	default:
		return assessment{badge{good, "Yes"}, "No change is overdue."}
	}
}

func (p *page) AssessConsistency() assessment {
	var oldest *time.Time
	var notComparedCount int64
	for _, projection := range p.Projections {
		if projection.State != readdb.Serving || projection.VerifiedAt == nil {
			continue
		}
		if notComparedCount += projection.NotCompared; oldest == nil || projection.VerifiedAt.Before(*oldest) {
			oldest = projection.VerifiedAt
		}
	}
	switch {
	case slices.ContainsFunc(p.Projections, func(p monitor.Projection) bool { return p.Incomplete }):
		return assessment{badge{bad, "No"}, "A read model lacks data until it has been rebuilt."}
	case isPositive(p.Drift):
		return assessment{badge{bad, "No"}, fmt.Sprintf("The last verification found %s.", monitor.FormatCount(*p.Drift, "difference"))}
	case isPositive(p.DeadLetters):
		return assessment{badge{warning, "Not entirely"}, fmt.Sprintf("%s could not be applied.", monitor.FormatCount(*p.DeadLetters, "record"))}
	case p.DeadLetters == nil:
		return assessment{badge{unknown, "Not known"}, "The read database cannot be queried."}
	case p.Drift == nil:
		return assessment{badge{unknown, "Unverified"}, "No verification has covered it yet."}
	case notComparedCount > 0:
		return assessment{badge{warning, "Partly verified"}, fmt.Sprintf("The last verification could not compare %s.", monitor.FormatCount(notComparedCount, "object"))}
	default:
		return assessment{badge{good, "Yes"}, fmt.Sprintf("Verified %s ago, with no difference.", p.FormatAge(*oldest).Text)}
	}
}

func (p *page) HasSQLProjection() bool {
	return slices.ContainsFunc(p.Projections, func(p monitor.Projection) bool { return p.Kind == monitor.SQLKind })
}

func (p *page) GetObjectBadge() badge {
	if p.Explanation.Deleted {
		return badge{idle, "Deleted"}
	}
	return map[monitor.ObjectStatus]badge{
		monitor.Fresh: {good, "Fresh"}, monitor.NotFound: {unknown, "Not found"}, monitor.Waiting: {waiting, "Waiting"},
		monitor.Parked: {warning, "Parked"}, monitor.Drifted: {bad, "Drifted"}, monitor.Unknown: {unknown, "Not known"},
	}[p.Explanation.Verdict]
}

type ageView struct{ Text, Since string }

func (p *page) FormatAge(since time.Time) ageView {
	return ageView{monitor.FormatDuration(p.Now.Sub(since).Seconds()), since.UTC().Format(time.RFC3339)}
}

type fix struct {
	Text      string
	IsCommand bool
}

func (p *page) BuildFix(text string) fix {
	return fix{p.Directory.AddToCommands(text), strings.HasPrefix(text, "freshet ") || p.StartCommand != "" && strings.HasPrefix(text, string(p.StartCommand))}
}

func (p *page) BuildStartMonitorFix() fix {
	return p.BuildFix(p.StartCommand.FormatForComponent(string(monitor.Monitor)))
}

type staleRow struct {
	audit.StaleObject
	Age ageView
}

// ListStaleRows returns the rows that are initially visible, and those that are collapsed.
func (p *page) ListStaleRows() (rows struct{ First, Rest []staleRow }) {
	all := make([]staleRow, len(p.Oldest))
	for i, object := range p.Oldest {
		all[i] = staleRow{object, p.FormatAge(object.Since)}
	}
	rows.First, rows.Rest = all[:min(len(all), expandedStaleRowCount)], all[min(len(all), expandedStaleRowCount):]
	return rows
}
