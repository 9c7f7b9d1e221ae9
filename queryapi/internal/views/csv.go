package views

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"mime"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
	"freshet.test/freshet/queryapi/internal/sse"
	"freshet.test/freshet/service"
)

const (
	csvType      = "text/csv"
	csvChunkSize = 64 << 10
	// formulaPrefixes include the full-width forms, which some spreadsheets convert.
	formulaPrefixes = "=+-@＝＋－＠"
)

// exportCSV streams the rows of one snapshot. An error after the response has begun aborts the connection, so that the client does
// not take a part for the whole.
func (e *executor) exportCSV(ctx context.Context, response http.ResponseWriter, r *request, claims string) error {
	if r.cursor != "" {
		return rejectParameter(cursorParameter, "does not apply to CSV, which has all matching rows")
	}
	ctx, stop := service.WhileAuthorized(ctx)
	defer stop()
	w := &csvWriter{response: response, request: r}
	var header [][]byte
	for _, c := range r.selected {
		header = append(header, []byte(c.Name))
	}
	w.appendRecord(header)
	err := e.runStatement(ctx, e.exports, r.buildExportStatement(), claims, w.writeRow)
	if err == nil {
		err = w.flushBuffer()
	}
	if err != nil && w.hasStarted {
		slog.WarnContext(ctx, "a CSV response was aborted", "projection", r.view.Projection, "view", r.view.Name, "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}

func (r *request) buildExportStatement() *statement {
	s := &statement{view: r.view}
	var cells, orderBy []string
	for i, c := range r.selected {
		cell := sqltext.QuoteName(c.Name)
		if c.Category == booleanCategory {
			cell += "::text" // true instead of t
		}
		cells = append(cells, fmt.Sprintf(`%s as "$cell%d"`, cell, i)) // ORDER BY would prefer a cell to the column of its name
	}
	s.sql = "select " + strings.Join(cells, ", ") + " " + r.formatSource(s)
	for _, key := range r.order {
		c, _ := r.view.findColumn(key.Column)
		orderBy = append(orderBy, c.formatComparable()+key.formatDirection())
	}
	if len(orderBy) > 0 {
		s.sql += " order by " + strings.Join(orderBy, ", ")
	}
	if r.limit > 0 {
		s.sql += fmt.Sprint(" limit ", r.limit)
	}
	return s
}

// csvWriter writes RFC 4180. Unlike encoding/csv, it distinguishes NULL from empty text.
type csvWriter struct {
	response   http.ResponseWriter
	request    *request
	buffer     []byte
	rowCount   int64
	hasStarted bool
}

func (w *csvWriter) writeRow(values [][]byte) error {
	if w.appendRecord(values); len(w.buffer) < csvChunkSize {
		return nil
	}
	return w.flushBuffer()
}

func (w *csvWriter) appendRecord(values [][]byte) {
	for i, value := range values {
		if i > 0 {
			w.buffer = append(w.buffer, ',')
		}
		if value != nil || len(values) == 1 { // readers skip an empty line
			w.buffer = appendCell(w.buffer, value, w.rowCount > 0 && w.request.selected[i].Category == numericCategory)
		}
	}
	w.buffer = append(w.buffer, "\r\n"...)
	w.rowCount++
}

// appendCell puts an apostrophe before a value that a spreadsheet would evaluate as a formula.
func appendCell(buffer, value []byte, isNumeric bool) []byte {
	first, _ := utf8.DecodeRune(bytes.TrimLeftFunc(value, unicode.IsSpace))
	isFormula := strings.ContainsRune(formulaPrefixes, first) && (!isNumeric || string(value) == "-Infinity")
	// In some locales a semicolon or a tab would start another cell.
	if !isFormula && len(value) > 0 && !bytes.ContainsAny(value, "\",;\t\r\n") {
		return append(buffer, value...)
	}
	if buffer = append(buffer, '"'); isFormula {
		buffer = append(buffer, '\'')
	}
	return append(append(buffer, bytes.ReplaceAll(value, []byte(`"`), []byte(`""`))...), '"')
}

func (w *csvWriter) flushBuffer() error {
	if !w.hasStarted {
		w.hasStarted = true
		w.response.Header().Set("Content-Type", csvType+"; charset=utf-8; header=present")
		w.response.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": w.request.view.Name + ".csv"}))
	}
	deadlineErr := http.NewResponseController(w.response).SetWriteDeadline(time.Now().Add(sse.WriteTimeout))
	_, err := w.response.Write(w.buffer)
	w.buffer = w.buffer[:0]
	return errors.Join(deadlineErr, err)
}
