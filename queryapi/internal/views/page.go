package views

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
)

// maxPageBytes ends a page before its limit. A page has at least one row.
const maxPageBytes = 8 << 20

// readPage returns the page as one line of JSON. PostgreSQL encodes the rows, so numbers keep every digit.
func (e *executor) readPage(ctx context.Context, r *request, claims string) ([]byte, error) {
	after, err := r.parseCursor()
	if err != nil {
		return nil, err
	}
	o := r.planOrdering()
	page := pageBuilder{limit: cmp.Or(r.limit, defaultLimit), body: []byte(`{"items":[`), last: after.getPosition()}
	if after != nil {
		o.keys, page.tieCount = appendKeys(after.listSortKeys(), o.keys...), after.TieCount
	}
	// The extra row shows whether another page follows.
	if err := e.runStatement(ctx, e.pages, r.buildPageStatement(o, after, page.limit+1), claims, page.addRow); err != nil {
		return nil, err
	}
	if page.next == nil {
		return append(page.body, `],"nextCursor":null}`...), nil
	}
	nextCursor, err := o.formatCursor(page.last, page.next, page.tieCount)
	return fmt.Appendf(page.body, `],"nextCursor":%q}`, nextCursor), err
}

type pageBuilder struct {
	limit, rowCount int
	body            []byte
	// last is the position of the page's last row, and next that of the row after the page.
	last, next position
	// tieCount counts the rows at last, on this page and earlier ones.
	tieCount int64
}

func (b *pageBuilder) addRow(values [][]byte) error {
	if b.next != nil {
		return nil
	}
	item, current := values[0], make(position, len(values)-1)
	for i, value := range values[1:] {
		current[i] = bytes.Clone(value)
	}
	if b.rowCount == b.limit || b.rowCount > 0 && len(b.body)+len(item) > maxPageBytes {
		b.next = current
		return nil
	}
	if !current.isSame(b.last) {
		b.last, b.tieCount = current, 0
	}
	if b.rowCount > 0 {
		b.body = append(b.body, ',')
	}
	for _, character := range item {
		// A json value keeps its line breaks, which would end a server-sent event.
		if character != '\n' && character != '\r' {
			b.body = append(b.body, character)
		}
	}
	b.rowCount++
	b.tieCount++
	return nil
}
