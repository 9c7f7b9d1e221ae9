package monitor

import (
	"fmt"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// FormatNumber formats n with thousands separators.
func FormatNumber(n int64) string { return message.NewPrinter(language.English).Sprint(n) }

// FormatCount formats n followed by noun, in the plural unless n is 1.
func FormatCount(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return FormatNumber(n) + " " + noun + "s"
}

// FormatDuration formats seconds in at most two units: "0.3 s", "42 s", "2 min 5 s", "3 h".
func FormatDuration(seconds float64) string {
	const day = 24 * time.Hour
	d := time.Duration(max(0, seconds) * float64(time.Second))
	formatTwoUnits := func(large time.Duration, largeName string, small time.Duration, smallName string) string {
		if d%large < small {
			return fmt.Sprintf("%d %s", d/large, largeName)
		}
		return fmt.Sprintf("%d %s %d %s", d/large, largeName, d%large/small, smallName)
	}
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return formatTwoUnits(time.Minute, "min", time.Second, "s")
	case d < day:
		return formatTwoUnits(time.Hour, "h", time.Minute, "min")
	default:
		return formatTwoUnits(day, "d", time.Hour, "h")
	}
}

// FormatHeadline returns one sentence with the freshness and the freshness window.
func (s Status) FormatHeadline() string {
	if s.FreshnessSeconds == nil {
		return fmt.Sprintf("How far reports are behind is not known; the agreed window is %v s.", s.StaleAfterSeconds)
	}
	return fmt.Sprintf("Reports are %s behind; the agreed window is %v s.", FormatDuration(*s.FreshnessSeconds), s.StaleAfterSeconds)
}
