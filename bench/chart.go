package main

import (
	"bytes"
	_ "embed"
	"errors"
	"html/template"
	"math"
	"slices"
)

//go:embed chart.svg.tmpl
var chartTemplate string

const (
	panelWidth   = 380
	maxBarLength = 220
	barHeight    = 18
	titleHeight  = 44
	// A bar is truncated at maxBarRatio times the longer of Freshet's and the best rival's, to keep those two
	// distinguishable.
	maxBarRatio = 4
)

var (
	chartOrder  = []implementationName{freshetName, tunedName, eagerName, watermillName, textbookName}
	chartTitles = map[string]string{
		"commands": "Sent until visible", "catch-up": "Catch-up from a backlog", realOrders: "Real orders",
		"latency-500": "Latency at 500/s", "latency-25": "Latency at 25/s",
	}
)

type panel struct {
	X, Y int
	*result
	Title string
	Bars  []bar
}

type bar struct {
	Y, Length    int
	Name         implementationName
	Value        string
	Freshet, Cut bool
}

// renderChart draws the medians of each comparison as a panel of bars: rates on the left, latencies on the right. Its
// colors suit both light and dark pages, because an image cannot detect the theme.
func (r report) renderChart() ([]byte, error) {
	var panels []panel
	var heights [2]int
	for _, result := range r.Results {
		title, isComparison := chartTitles[result.Measure]
		if !isComparison {
			continue
		}
		column := 0
		if result.LowerIsBetter {
			column = 1
		}
		p := panel{X: column * panelWidth, Y: heights[column], result: result, Title: title, Bars: result.buildBars()}
		panels, heights[column] = append(panels, p), p.Y+titleHeight+len(p.Bars)*barHeight
	}
	if len(panels) == 0 {
		return nil, errors.New("there is nothing to draw: --chart needs one of the measures that the contestants share")
	}
	var svg bytes.Buffer
	err := template.Must(template.New("chart").Parse(chartTemplate)).Execute(&svg, map[string]any{
		"Width": 2 * panelWidth, "Height": slices.Max(heights[:]), "Panels": panels,
	})
	return svg.Bytes(), err
}

func (r *result) buildBars() (bars []bar) {
	referenceValue := max(r.Implementations[freshetName].Median, r.Implementations[r.BestRival].Median)
	axisMax := referenceValue
	for _, s := range r.Implementations {
		axisMax = max(axisMax, min(s.Median, maxBarRatio*referenceValue))
	}
	for _, name := range chartOrder {
		s, hasResult := r.Implementations[name]
		if !hasResult {
			continue
		}
		value := formatNumber(s.Median)
		if s.Median >= 1000 {
			value = formatThousands(int(math.Round(s.Median)))
		}
		bars = append(bars, bar{
			Y: len(bars) * barHeight, Length: int(math.Ceil(maxBarLength * min(1, s.Median/axisMax))),
			Name: name, Value: value, Freshet: name == freshetName, Cut: s.Median > axisMax,
		})
	}
	return bars
}
