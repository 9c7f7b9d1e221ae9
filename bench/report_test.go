package main

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestRatioUsesBestRivalMedian(t *testing.T) {
	var samples []sample
	for name, rounds := range map[implementationName][]float64{freshetName: {9, 6, 1}, tunedName: {3, 3, 3}, textbookName: {1, 100, 2}} {
		for _, value := range rounds {
			samples = append(samples, sample{implementation: name, measure: measures[0].name, metrics: []metric{
				{unit: "a second", value: value}, {unit: "ms", value: value, lowerIsBetter: true},
			}})
		}
	}
	results := summarizeSamples(samples).Results
	if rate := results[0]; rate.BestRival != tunedName || rate.Ratio != 2 {
		t.Errorf("rate: %+v, expected twice tuned", rate)
	}
	if latency := results[1]; latency.BestRival != textbookName || latency.Ratio != 3 {
		t.Errorf("latency: %+v, expected three times textbook", latency)
	}
}

func TestTrialOrderRotatesAndEndsWithFreshet(t *testing.T) {
	names := []implementationName{tunedName, freshetName, textbookName}
	actual := slices.Concat(rotateContestants(names, 0, 2), rotateContestants(names, 1, 2))
	if expected := []implementationName{tunedName, freshetName, textbookName, textbookName, tunedName, freshetName}; !slices.Equal(actual, expected) {
		t.Errorf("trial order %v, expected %v", actual, expected)
	}
}

func TestChartIsDrawnFromSavedResults(t *testing.T) {
	var samples []sample
	for name, value := range map[implementationName]float64{freshetName: 2, tunedName: 4, textbookName: 1500} {
		samples = append(samples, sample{implementation: name, measure: "latency-25", metrics: []metric{{unit: "ms <p50>", value: value, lowerIsBetter: true}}})
	}
	var printed bytes.Buffer
	path := filepath.Join(t.TempDir(), "results.json")
	if err := cmp.Or(summarizeSamples(samples).printReport(&printed, true), os.WriteFile(path, printed.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	saved, err := readReport(path)
	if err != nil {
		t.Fatal(err)
	}
	svg, err := saved.renderChart()
	var drawn struct {
		Bars []struct {
			Texts []string `xml:"text"`
			Rect  struct {
				Width int `xml:"width,attr"`
			} `xml:"rect"`
		} `xml:"g>g"`
	}
	if err := cmp.Or(err, xml.Unmarshal(svg, &drawn)); err != nil {
		t.Fatal(err)
	}
	// The slowest is truncated at four times the best rival.
	if actual, expected := fmt.Sprint(drawn.Bars), "[{[freshet 2.0] {28}} {[tuned 4.0] {55}} {[textbook 1,500] {220}}]"; actual != expected {
		t.Errorf("bars %s, expected %s", actual, expected)
	}
}

func TestEveryComparisonHasChartTitle(t *testing.T) {
	for _, m := range measures {
		if chartTitles[m.name] == "" {
			t.Errorf("%s has no title", m.name)
		}
	}
}
