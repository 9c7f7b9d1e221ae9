package console

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"freshet.test/freshet/monitor"
)

// The query parameter "show" requests text that can contain row values. Without it, that text is redacted.
const (
	showParameter = "show"
	showErrors    = "errors"
)

// codesQuotingErrors are the reasons whose message ends with an error of a projector or the connector, after the first ": ".
var codesQuotingErrors = []monitor.Code{"projector-failing", "rebuild-stuck", "rebuild-failed", "verify-failed", "snapshot-failing", "connector-failed", "view-failing"}

func formatDeadLetterAnchor(id int64) string { return "letter-" + strconv.FormatInt(id, 10) }

// message is a text, with a link to its end if that is redacted.
type message struct{ Text, ShowURL string }

func (p *page) IsDeadLetterShown(id int64) bool { return p.Show == formatDeadLetterAnchor(id) }

func (p *page) BuildDeadLetterURL(id int64) string {
	return p.BuildShowURL(formatDeadLetterAnchor(id), formatDeadLetterAnchor(id))
}

// BuildShowURL links to this page with another value of showParameter.
func (p *page) BuildShowURL(show, anchor string) string {
	query := url.Values{}
	if show != "" {
		query.Set(showParameter, show)
	}
	if p.RequestedAggregate.ID != "" {
		query.Set("type", p.RequestedAggregate.Type)
		query.Set("id", p.RequestedAggregate.ID)
	}
	return (&url.URL{Path: "./", RawQuery: query.Encode(), Fragment: anchor}).String()
}

func (p *page) RedactReason(r monitor.Reason) message {
	return p.redactMessage(r.Message, slices.Contains(codesQuotingErrors, r.Code), "todo")
}

func (p *page) RedactExplanation() message {
	e := p.Explanation
	// The message of a waiting aggregate includes a reason's message.
	quotesError := e.Verdict == monitor.Parked || e.Verdict == monitor.Drifted || e.Stage != nil && *e.Stage == monitor.Projector ||
		slices.ContainsFunc(p.Reasons, func(r monitor.Reason) bool { return slices.Contains(codesQuotingErrors, r.Code) })
	return p.redactMessage(e.Message, quotesError, "explain")
}

func (p *page) redactMessage(text string, quotesError bool, anchor string) message {
	lead, _, hasError := strings.Cut(text, ": ")
	if !quotesError || !hasError || p.Show == showErrors {
		return message{Text: text}
	}
	return message{lead + ".", p.BuildShowURL(showErrors, anchor)}
}
