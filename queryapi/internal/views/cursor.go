package views

import (
	"bytes"
	"encoding/base64"
	"encoding/json/v2"
	"slices"
)

// maxCursorLength leaves room for the rest of a request's headers.
const maxCursorLength = 64 << 10

// cursor is the position after a page's last row. It has its own sort keys, so it stays valid when a new version of the view has
// other columns or indexes. It needs no signature: it selects only among rows that the caller may read.
type cursor struct {
	View string      `json:"v"`
	Keys []cursorKey `json:"k"`
	// TieCount is the number of rows at this position that earlier pages had, if more remain.
	TieCount int64 `json:"s,omitzero"`
}

type cursorKey struct {
	sortKey
	// Category is the column's. Values of another category sort differently.
	Category string  `json:"t,omitzero"`
	Value    *string `json:"x,omitzero"`
}

func newInvalidCursorError() error {
	return rejectParameter(cursorParameter, "must be the nextCursor of an earlier page of this view with the same order, "+
		"and its sort columns must not have been dropped or retyped since")
}

// parseCursor returns nil if r has no cursor.
func (r *request) parseCursor() (c *cursor, _ error) {
	if r.cursor == "" {
		return nil, nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(r.cursor)
	if err != nil || json.Unmarshal(raw, &c) != nil || c == nil || c.View != r.view.formatSQL() || c.TieCount < 0 {
		return nil, newInvalidCursorError()
	}
	keys := c.listSortKeys()
	isInvalid := func(key cursorKey) bool {
		column, exists := r.view.findColumn(key.Column)
		return !exists && !key.isHash() || column.Category != key.Category || key.HashedCount < 0
	}
	const maxKeyCount = 64
	if len(keys) < max(1, len(r.order)) || len(keys) > maxKeyCount || !slices.Equal(keys[:len(r.order)], r.order) ||
		len(appendKeys(nil, keys...)) != len(keys) || slices.ContainsFunc(c.Keys, isInvalid) {
		return nil, newInvalidCursorError()
	}
	return c, nil
}

func (c *cursor) listSortKeys() (keys []sortKey) {
	for _, key := range c.Keys {
		keys = append(keys, key.sortKey)
	}
	return keys
}

// position has the text of a row's sort keys, with nil for NULL.
type position [][]byte

func isSameValue(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

func (p position) isSame(other position) bool { return slices.EqualFunc(p, other, isSameValue) }

// getPosition returns nil unless rows remain at the cursor's position.
func (c *cursor) getPosition() (p position) {
	if c == nil || c.TieCount == 0 {
		return nil
	}
	p = make(position, len(c.Keys))
	for i, key := range c.Keys {
		if key.Value != nil {
			p[i] = append([]byte{}, *key.Value...)
		}
	}
	return p
}

// formatCursor returns the cursor between the adjacent rows last and next. tieCount counts the rows at last so far.
func (o ordering) formatCursor(last, next position, tieCount int64) (string, error) {
	c, differs := cursor{View: o.view.formatSQL()}, false
	if last.isSame(next) {
		c.TieCount = tieCount
	}
	for i, key := range o.keys {
		// Without the tie-breakers that it does not need, the cursor stays behind the last row when their columns are updated.
		if differs && i >= o.principalCount {
			break
		}
		column, _ := o.view.findColumn(key.Column)
		c.Keys = append(c.Keys, cursorKey{sortKey: key, Category: column.Category})
		if last[i] != nil {
			c.Keys[i].Value = new(string(last[i]))
		}
		differs = differs || column.HasCanonicalText && !isSameValue(last[i], next[i])
	}
	raw, err := json.Marshal(c)
	if base64.RawURLEncoding.EncodedLen(len(raw)) > maxCursorLength {
		return "", rejectParameter(orderParameter, "has a column whose values do not fit in a cursor of %d bytes", maxCursorLength)
	}
	return base64.RawURLEncoding.EncodeToString(raw), err
}
