package main

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"freshet.test/freshet/monitor"
)

// outputFlags holds the flags of every command that prints a result.
type outputFlags struct {
	JSON bool `help:"Print JSON."`
}

// printResult prints value as JSON if --json is set, and otherwise calls printText.
func (r outputFlags) printResult(value any, printText func()) error {
	if !r.JSON {
		printText()
		return nil
	}
	defer fmt.Println()
	return json.MarshalWrite(os.Stdout, value)
}

// printTable aligns rows in columns.
func printTable(rows ...[]any) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escapeUnprintable(fmt.Sprint(cell))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // write errors on standard output are ignored, as with fmt.Println
}

// escapeUnprintable quotes text if it has unprintable characters, so that user data cannot control the terminal.
func escapeUnprintable(text string) string {
	if quoted := strconv.Quote(text); strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return quoted
	}
	return text
}

// formatOptional formats *value, or returns fallback if value is nil.
func formatOptional[T any](fallback, format string, value *T) string {
	if value == nil {
		return fallback
	}
	return fmt.Sprintf(format, *value)
}

// formatObjectCount formats a count of aggregates or, if readsRows, of a SQL projection's source rows.
func formatObjectCount(count int64, readsRows bool) string {
	if readsRows {
		return monitor.FormatCount(count, "source row")
	}
	return monitor.FormatCount(count, "object")
}

func formatTimeWithAge(t time.Time) string {
	return fmt.Sprintf("%s (%s ago)", t.UTC().Format(time.RFC3339), max(0, time.Since(t)).Round(time.Second))
}
