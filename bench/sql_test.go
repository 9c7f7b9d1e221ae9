package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMixHasSpecifiedProportions(t *testing.T) {
	counts := map[transactionKind]int{}
	for index := range 10_000 {
		counts[selectMixedKind(index)]++
	}
	require.Equal(t, map[transactionKind]int{insertOrder: 9790, renameCustomer: 200, moveProduct: 10}, counts)
}

func TestTransactionDependsOnlyOnIndexAndID(t *testing.T) {
	buildArguments := func(index int) []any {
		_, arguments := buildTransaction(insertOrder, index, 1)
		return arguments
	}
	require.Equal(t, buildArguments(7), buildArguments(7))
	require.NotEqual(t, buildArguments(7), buildArguments(8))
}

func TestTargetsCompareMeasuredMedians(t *testing.T) {
	var samples []sample
	for key, value := range map[medianKey]float64{
		{sqlTransactions, transactionRateUnit, freshetName}: 1800,
		{sqlTransactions, transactionRateUnit, pgIVMName}:   200,
		{sqlTransactions, transactionRateUnit, noViewsName}: 3600,
		{sqlCPUSmall, orderCPUUnit, freshetName}:            400,
		{sqlCPULarge, orderCPUUnit, freshetName}:            500,
		{sqlBuild, secondsUnit, freshetName}:                30,
		{sqlBulkUpdate, peakMemoryUnit, freshetName}:        600,
	} {
		samples = append(samples, sample{implementation: key.contestant, measure: key.measure, metrics: []metric{{unit: key.unit, value: value}}})
	}
	summary := summarizeSamples(samples)
	require.Equal(t, []targetResult{
		{"transactions/s ÷ pg_ivm's", 9, "≥ 10", "missed"},
		{"transactions/s ÷ that with no views", 0.5, "", ""},
		{"CPU a new order, large ÷ small", 1.25, "≤ 1.5", "met"},
		{"projector's peak MB in a bulk update", 600, "≤ 500", "missed"},
	}, summary.Targets)
	require.Equal(t, pgIVMName, summary.Results[1].BestRival, "no-views is not a rival")
}
