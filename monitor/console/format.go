package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/monitor"
)

var templateFunctions = template.FuncMap{
	"formatNumber":        monitor.FormatNumber,
	"formatCount":         monitor.FormatCount,
	"formatDuration":      monitor.FormatDuration,
	"formatBytes":         formatBytes,
	"formatPayload":       formatPayload,
	"formatError":         formatError,
	"escapeNonPrintable":  escapeNonPrintable,
	"splitMessage":        splitMessage,
	"joinStrings":         strings.Join,
	"quoteString":         strconv.Quote,
	"listDeadLetterFixes": monitor.ListDeadLetterFixes,
	"getStageName":        func(s monitor.Stage) string { return stageNames[s] },
	"parseTraceID":        func(traceparent []byte) *string { return monitor.ParseTraceID(string(traceparent)) },
	"newBadge":            func(s severity, text string) badge { return badge{s, text} },
	"isPositive":          isPositive,
	"isTransaction":       func(aggregateType string) bool { return aggregateType == event.RowsType },
	"isTruncated":         func(totalCount int64, listedCount int) bool { return totalCount > int64(listedCount) },
}

func isPositive(n *int64) bool { return n != nil && *n > 0 }

func formatRate(perSecond float64) string {
	if perSecond > 0 && perSecond < 1 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return monitor.FormatNumber(int64(math.Round(perSecond)))
}

func formatBytes(n int64) string {
	value, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; value >= 1000 && len(units) > 1; units = units[1:] {
		value /= 1024
	}
	return fmt.Sprintf("%.3g %s", value, units[0])
}

func formatError(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "A database did not answer in time."
	}
	return escapeNonPrintable(fmt.Sprintf("%.600v", err))
}

var clauseEnd = regexp.MustCompile(`[.:] `)

// splitMessage separates a message's first clause from the rest, which is often a server's error.
func splitMessage(message string) (parts struct{ Lead, Rest string }) {
	if parts.Lead = message; clauseEnd.MatchString(message) {
		end := clauseEnd.FindStringIndex(message)[1]
		parts.Lead, parts.Rest = message[:end-1], message[end:]
	}
	return parts
}

// escapeNonPrintable escapes control characters, bidirectional overrides and invalid UTF-8, which a browser would drop or
// interpret.
func escapeNonPrintable(text string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, width := utf8.DecodeRuneInString(text)
		if character := text[:width]; r == '\n' || r == '\t' || unicode.IsGraphic(r) && utf8.ValidString(character) {
			escaped.WriteString(character)
		} else {
			escaped.WriteString(strings.Trim(strconv.Quote(character), `"`))
		}
		text = text[width:]
	}
	return escaped.String()
}

// formatPayload indents JSON, unless the result would exceed 4*payloadPreviewBytes.
func formatPayload(value []byte) string {
	var indented bytes.Buffer
	if json.Indent(&indented, value, "", "  ") == nil && indented.Len() <= 4*payloadPreviewBytes {
		value = indented.Bytes()
	}
	return escapeNonPrintable(string(value))
}
