package monitor_test

import (
	"testing"

	"freshet.test/freshet/monitor"
)

func TestFormatDurationUsesAtMostTwoUnits(t *testing.T) {
	for seconds, expected := range map[float64]string{
		-1: "0.0 s", 0.26: "0.3 s", 42.9: "42 s", 60: "1 min", 125: "2 min 5 s", 3659: "1 h", 7500: "2 h 5 min", 200_000: "2 d 7 h",
	} {
		if actual := monitor.FormatDuration(seconds); actual != expected {
			t.Errorf("%v: expected %q, actual %q", seconds, expected, actual)
		}
	}
}
