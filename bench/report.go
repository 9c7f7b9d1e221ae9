package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
)

type report struct {
	Results []*result      `json:"results"`
	CPU     []cpuCost      `json:"cpu"`
	Trends  []trend        `json:"trends,omitempty"`
	Targets []targetResult `json:"targets,omitempty"`
	// Failures name the measures that failed or ended with incorrect totals.
	Failures []string `json:"failures,omitempty"`
}

// trend is one metric's value in each tenth of the soak.
type trend struct {
	Unit   string    `json:"unit"`
	Tenths []float64 `json:"tenths"`
}

// result compares the implementations on one metric.
type result struct {
	Measure         string                              `json:"measure"`
	Unit            string                              `json:"unit"`
	LowerIsBetter   bool                                `json:"lowerIsBetter"`
	Implementations map[implementationName]distribution `json:"contestants"`
	BestRival       implementationName                  `json:"bestRival,omitempty"`
	// Ratio is Freshet's median over the best rival's.
	Ratio float64 `json:"ratio,omitempty"`
}

type distribution struct {
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Rounds []float64 `json:"rounds"`
}

// cpuCost is each process's median CPU time for a command.
type cpuCost struct {
	Measure        string                      `json:"measure"`
	Implementation implementationName          `json:"contestant"`
	Microseconds   map[stack.Component]float64 `json:"microsecondsPerCommand"`
}

func summarizeSamples(samples []sample, failures ...error) (r report) {
	for _, err := range failures {
		r.Failures = append(r.Failures, err.Error())
	}
	for _, measureName := range slices.Concat(listGoMeasureNames(), listSQLMeasureNames()) {
		samplesByName := map[implementationName][]sample{}
		for _, s := range samples {
			if s.measure == measureName {
				samplesByName[s.implementation] = append(samplesByName[s.implementation], s)
			}
		}
		var results []*result
		for _, name := range slices.Sorted(maps.Keys(samplesByName)) {
			for i, f := range samplesByName[name][0].metrics {
				if i == len(results) {
					results = append(results, &result{
						Measure: measureName, Unit: f.unit, LowerIsBetter: f.lowerIsBetter, Implementations: map[implementationName]distribution{},
					})
				}
				results[i].addImplementation(name, computeDistribution(samplesByName[name], func(s sample) float64 { return s.metrics[i].value }))
			}
			cost := cpuCost{Measure: measureName, Implementation: name, Microseconds: map[stack.Component]float64{}}
			for component := range samplesByName[name][0].cpu {
				cost.Microseconds[component] = computeDistribution(samplesByName[name], func(s sample) float64 { return float64(s.cpu[component]) / float64(time.Microsecond) }).Median
			}
			if len(cost.Microseconds) > 0 {
				r.CPU = append(r.CPU, cost)
			}
		}
		r.Results = append(r.Results, results...)
	}
	for _, s := range samples {
		r.Trends = append(r.Trends, s.trends...)
	}
	r.Targets = evaluateTargets(r.Results)
	return r
}

// readReport reads what --json printed.
func readReport(path string) (r report, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return r, fmt.Errorf("%s is not the output of --json: %w", path, err)
	}
	return r, nil
}

func (r *result) addImplementation(name implementationName, s distribution) {
	r.Implementations[name] = s
	if name != freshetName && name != noViewsName && (r.BestRival == "" || s.Median < r.Implementations[r.BestRival].Median == r.LowerIsBetter) {
		r.BestRival = name
	}
	if r.BestRival != "" {
		r.Ratio = r.Implementations[freshetName].Median / r.Implementations[r.BestRival].Median
	}
}

func computeDistribution(samples []sample, value func(sample) float64) distribution {
	var rounds []float64
	for _, s := range samples {
		rounds = append(rounds, value(s))
	}
	return distribution{Median: computeQuantile(rounds, 0.5), Min: slices.Min(rounds), Max: slices.Max(rounds), Rounds: rounds}
}

// computeQuantile interpolates between the two nearest values.
func computeQuantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	index, fraction := math.Modf(q * float64(len(sorted)-1))
	below, above := sorted[int(index)], sorted[min(int(index)+1, len(sorted)-1)]
	return below + fraction*(above-below)
}

func (r report) printReport(w io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(r)
	}
	var names []implementationName
	var components []stack.Component
	for _, cost := range r.CPU {
		components = slices.AppendSeq(components, maps.Keys(cost.Microseconds))
	}
	for _, result := range r.Results {
		names = slices.AppendSeq(names, maps.Keys(result.Implementations))
	}
	names, components = sortDistinct(names), sortDistinct(components)

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nmedian (min–max)\t%sfreshet ÷ best rival\n", formatCells(names, func(n implementationName) string { return string(n) }))
	for _, result := range r.Results {
		ratio := "-"
		if result.Ratio != 0 {
			ratio = fmt.Sprintf("%.2f× %s", result.Ratio, result.BestRival)
		}
		fmt.Fprintf(table, "%s, %s\t%s%s\n", result.Measure, result.Unit, formatCells(names, func(n implementationName) string {
			s, ok := result.Implementations[n]
			if !ok {
				return "-"
			}
			if len(s.Rounds) == 1 {
				return formatNumber(s.Median)
			}
			return fmt.Sprintf("%s (%s–%s)", formatNumber(s.Median), formatNumber(s.Min), formatNumber(s.Max))
		}), ratio)
	}

	if len(r.CPU) > 0 {
		fmt.Fprintf(table, "\nCPU µs a command or transaction\t%stotal\n", formatCells(components, func(p stack.Component) string { return string(p) }))
	}
	for _, cost := range r.CPU {
		var total float64
		row := formatCells(components, func(p stack.Component) string {
			spent, ok := cost.Microseconds[p]
			if !ok {
				return "-"
			}
			total += spent
			return fmt.Sprintf("%.0f", spent)
		})
		fmt.Fprintf(table, "%s, %s\t%s%.0f\n", cost.Measure, cost.Implementation, row, total)
	}
	if len(r.Trends) > 0 {
		fmt.Fprintln(table, "\nsoak, tenth by tenth")
	}
	for _, trend := range r.Trends {
		fmt.Fprintf(table, "%s\t%s\n", trend.Unit, formatCells(trend.Tenths, formatNumber))
	}
	if len(r.Targets) > 0 {
		fmt.Fprintln(table, "\nSQL projections\tmeasured\ttarget\t")
	}
	for _, t := range r.Targets {
		fmt.Fprintf(table, "%s\t%.2f\t%s\t%s\n", t.Title, t.Value, t.Bound, t.Status)
	}
	for _, failure := range r.Failures {
		fmt.Fprintf(table, "\nFAILED %s\n", failure)
	}
	return table.Flush()
}

func sortDistinct[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

func formatCells[T any](columns []T, text func(T) string) string {
	var row strings.Builder
	for _, column := range columns {
		row.WriteString(text(column) + "\t")
	}
	return row.String()
}

func formatNumber(value float64) string {
	if math.Abs(value) < 1 && value != 0 {
		return fmt.Sprintf("%.2f", value)
	}
	if value < 100 {
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.0f", value)
}
