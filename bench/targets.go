package main

import (
	"fmt"
	"slices"
)

// medianKey identifies one contestant's median in a report.
type medianKey struct {
	measure, unit string
	contestant    implementationName
}

// target bounds the ratio of two medians, or one median if denominator is empty. With neither bound, it is only reported.
type target struct {
	title                  string
	numerator, denominator medianKey
	minimum, maximum       float64
}

var targets = []target{
	{title: "transactions/s ÷ pg_ivm's", numerator: medianKey{sqlTransactions, transactionRateUnit, freshetName}, denominator: medianKey{sqlTransactions, transactionRateUnit, pgIVMName}, minimum: 10},
	{title: "transactions/s ÷ the triggers'", numerator: medianKey{sqlTransactions, transactionRateUnit, freshetName}, denominator: medianKey{sqlTransactions, transactionRateUnit, triggersName}},
	{title: "transactions/s ÷ that with no views", numerator: medianKey{sqlTransactions, transactionRateUnit, freshetName}, denominator: medianKey{sqlTransactions, transactionRateUnit, noViewsName}},
	{title: "refresh's p50 ÷ Freshet's", numerator: medianKey{sqlLatency, p50Unit, refreshName}, denominator: medianKey{sqlLatency, p50Unit, freshetName}, minimum: 500},
	{title: "refresh's p99 ÷ Freshet's", numerator: medianKey{sqlLatency, p99Unit, refreshName}, denominator: medianKey{sqlLatency, p99Unit, freshetName}, minimum: 500},
	{title: "p50 ÷ a Go projection's", numerator: medianKey{sqlLatency, p50Unit, freshetName}, denominator: medianKey{sharedConnector, p50Unit, freshetName}, maximum: 2},
	{title: "p99 ÷ a Go projection's", numerator: medianKey{sqlLatency, p99Unit, freshetName}, denominator: medianKey{sharedConnector, p99Unit, freshetName}, maximum: 2},
	{title: "pgbench with capture ÷ without", numerator: medianKey{sqlPgbench, transactionRateUnit, freshetName}, denominator: medianKey{sqlPgbench, transactionRateUnit, noViewsName}, minimum: 0.75},
	{title: "CPU a new order, large ÷ small", numerator: medianKey{sqlCPULarge, orderCPUUnit, freshetName}, denominator: medianKey{sqlCPUSmall, orderCPUUnit, freshetName}, maximum: 1.5},
	{title: "CPU a transaction of the mix, large ÷ small", numerator: medianKey{sqlCPULarge, mixedCPUUnit, freshetName}, denominator: medianKey{sqlCPUSmall, mixedCPUUnit, freshetName}},
	{title: "first build's time ÷ copy's", numerator: medianKey{sqlBuild, secondsUnit, freshetName}, denominator: medianKey{sqlBuild, secondsUnit, copyName}, maximum: 2},
	{title: "projector's peak MB in a bulk update", numerator: medianKey{sqlBulkUpdate, peakMemoryUnit, freshetName}, maximum: 500},
	{title: "commands/s with a SQL projection ÷ without", numerator: medianKey{sharedConnector, commandRatePrefix + withSQLProjection, freshetName}, denominator: medianKey{sharedConnector, commandRatePrefix + withoutSQLProjection, freshetName}},
}

// targetResult is the value that a run gives for a target.
type targetResult struct {
	Title  string  `json:"title"`
	Value  float64 `json:"value"`
	Bound  string  `json:"bound,omitempty"`
	Status string  `json:"status,omitempty"` // "met" or "missed"
}

// evaluateTargets omits the targets whose medians are not all among results.
func evaluateTargets(results []*result) (evaluated []targetResult) {
	for _, t := range targets {
		numerator, denominator := findMedian(results, t.numerator), 1.0
		if t.denominator != (medianKey{}) {
			denominator = findMedian(results, t.denominator)
		}
		if numerator == 0 || denominator == 0 {
			continue
		}
		r := targetResult{Title: t.title, Value: numerator / denominator}
		statuses := map[bool]string{true: "met", false: "missed"}
		if t.minimum != 0 {
			r.Bound, r.Status = fmt.Sprint("≥ ", t.minimum), statuses[r.Value >= t.minimum]
		} else if t.maximum != 0 {
			r.Bound, r.Status = fmt.Sprint("≤ ", t.maximum), statuses[r.Value <= t.maximum]
		}
		evaluated = append(evaluated, r)
	}
	return evaluated
}

// findMedian returns 0 if key was not measured.
func findMedian(results []*result, key medianKey) float64 {
	index := slices.IndexFunc(results, func(r *result) bool { return r.Measure == key.measure && r.Unit == key.unit })
	if index < 0 {
		return 0
	}
	return results[index].Implementations[key.contestant].Median
}
