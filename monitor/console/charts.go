package console

import (
	"fmt"
	"math"
	"slices"
	"time"

	"freshet.test/freshet/monitor"
)

// chartData has the history in uPlot's columnar format.
type chartData struct {
	Window    float64    `json:"window"`
	Times     []int64    `json:"times"`
	Freshness []*float64 `json:"freshness"`
	Written   []*float64 `json:"written"`
	Read      []*float64 `json:"read"`

	// The summaries are the text alternatives of the charts.
	Period, FreshnessSummary, ThroughputSummary string `json:"-"`
}

func (p *page) BuildCharts() chartData {
	const unmeasured = "Nothing has been measured yet."
	c := chartData{Window: p.StaleAfterSeconds, Period: "last hour", FreshnessSummary: unmeasured, ThroughputSummary: unmeasured}
	if len(p.History) == 0 || p.Now.Sub(p.History[0].At) < 59*time.Minute {
		c.Period = "since this monitor started"
	}
	var breachDuration time.Duration
	maxFreshness, maxReadRate := -1.0, -1.0
	// The last sample is the current status, so that the charts agree with the rest of the page.
	samples := slices.DeleteFunc(slices.Clone(p.History), func(s monitor.Sample) bool { return s.At.Unix() >= p.Now.Unix() })
	samples = append(samples, monitor.Sample{At: p.Now, FreshnessSeconds: p.FreshnessSeconds, Rates: p.Rates})
	for i, s := range samples {
		c.Times, c.Freshness = append(c.Times, s.At.Unix()), append(c.Freshness, s.FreshnessSeconds)
		c.Written, c.Read = append(c.Written, roundToTenths(s.Written)), append(c.Read, roundToTenths(s.Read))
		if s.FreshnessSeconds != nil {
			if maxFreshness = max(maxFreshness, *s.FreshnessSeconds); *s.FreshnessSeconds > c.Window {
				breachDuration += computeBreachDuration(samples[max(0, i-1)], s, c.Window)
			}
		}
		if s.Read != nil {
			maxReadRate = max(maxReadRate, *s.Read)
		}
	}
	switch {
	case breachDuration >= time.Second:
		c.FreshnessSummary = fmt.Sprintf("Past the window for about %s; at worst %s behind.", monitor.FormatDuration(breachDuration.Seconds()), monitor.FormatDuration(maxFreshness))
	case maxFreshness > c.Window:
		c.FreshnessSummary = fmt.Sprintf("Past the window; at worst %s behind.", monitor.FormatDuration(maxFreshness))
	case maxFreshness >= 0:
		c.FreshnessSummary = fmt.Sprintf("Within the window whenever measured; at worst %s behind.", monitor.FormatDuration(maxFreshness))
	}
	if maxReadRate >= 0 {
		c.ThroughputSummary = fmt.Sprintf("At its peak the read model took in %s records a second.", formatRate(maxReadRate))
	}
	return c
}

// computeBreachDuration returns for how long freshness exceeded window between two samples, of which current exceeds it.
func computeBreachDuration(previous, current monitor.Sample, window float64) time.Duration {
	interval := current.At.Sub(previous.At)
	if previous.FreshnessSeconds != nil && *previous.FreshnessSeconds > window {
		return interval
	}
	return min(interval, time.Duration((*current.FreshnessSeconds-window)*float64(time.Second)))
}

func roundToTenths(value *float64) *float64 {
	if value == nil {
		return nil
	}
	return new(math.Round(*value*10) / 10)
}
