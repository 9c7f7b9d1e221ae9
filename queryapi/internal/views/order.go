package views

import (
	"fmt"
	"slices"
	"strings"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// These limits on the tie-breakers of a view without a unique key bound the size of a cursor.
const (
	maxTieBreakerCount = 8
	textPrefixLength   = 100
)

// sortKey is an element of ORDER BY. Cursors and catalog.sql have it as JSON.
type sortKey struct {
	Column        string `json:"c,omitzero"`
	IsDescending  bool   `json:"d,omitzero"`
	HasNullsFirst bool   `json:"n,omitzero"`
	// IsPrefix means that only the first textPrefixLength characters count.
	IsPrefix bool `json:"p,omitzero"`
	// HashedCount applies if Column is empty. The key is then a hash of that many leading columns, which a new column does not change.
	HashedCount int `json:"h,omitzero"`
}

func (k sortKey) isHash() bool { return k.Column == "" }

func (k sortKey) formatDirection() string {
	return map[bool]string{true: " desc"}[k.IsDescending] + map[bool]string{true: " nulls first", false: " nulls last"}[k.HasNullsFirst]
}

// appendKeys skips each of additional that cannot break a tie of the keys before it.
func appendKeys(keys []sortKey, additional ...sortKey) []sortKey {
	keys = slices.Clone(keys)
	for _, key := range additional {
		if !slices.ContainsFunc(keys, func(earlier sortKey) bool { return earlier.isHash() || earlier.Column == key.Column }) {
			keys = append(keys, key)
		}
	}
	return keys
}

// ordering is a request's order, extended until only identical rows tie.
type ordering struct {
	view *view
	keys []sortKey
	// principalCount counts the leading keys that come from the request, an index or the unique key. The others are tie-breakers.
	principalCount int
	// uniqueKey identifies each row in which none of its columns is null. It is empty if the view has none.
	uniqueKey []sortKey
	isIndexed bool
}

func (r *request) planOrdering() ordering {
	o := ordering{view: r.view, uniqueKey: r.view.findUniqueKey()}
	var continuation []sortKey
	continuation, o.isIndexed = r.chooseIndex(o.uniqueKey)
	o.keys = appendKeys(appendKeys(r.order, continuation...), o.uniqueKey...)
	o.principalCount = len(o.keys)
	// Leading columns tend to identify a row, so an update seldom moves it, whereas it always changes the hash.
	for _, c := range r.view.Columns {
		isText := c.Category == stringCategory
		if len(o.uniqueKey) == 0 && len(o.keys) < o.principalCount+maxTieBreakerCount && c.IsOrderable && (isText || c.IsFixedSize || c.Category == numericCategory) {
			o.keys = appendKeys(o.keys, sortKey{Column: c.Name, IsPrefix: isText})
		}
	}
	o.keys = append(o.keys, sortKey{HashedCount: len(r.view.Columns)})
	return o
}

// listUsableKeys returns the leading keys of i that are columns of v.
func (v *view) listUsableKeys(i index) []sortKey {
	for position, key := range i.Keys {
		if _, exists := v.findColumn(key.Column); !exists {
			return i.Keys[:position]
		}
	}
	return i.Keys
}

// findUniqueKey returns the shortest one, or nil.
func (v *view) findUniqueKey() (key []sortKey) {
	for _, i := range v.Indexes {
		if v.IsMaterialized && i.IsUnique && len(v.listUsableKeys(i)) == len(i.Keys) && (key == nil || len(i.Keys) < len(key)) {
			key = i.Keys
		}
	}
	return key
}

// chooseIndex finds the index that best fits r's order and equality filters, and returns its keys that follow that order.
func (r *request) chooseIndex(uniqueKey []sortKey) (continuation []sortKey, isIndexed bool) {
	var bestScore []int
	for _, i := range r.view.Indexes {
		keys := r.view.listUsableKeys(i)
		matchedCount, fixedCount, remaining := r.matchIndex(keys)
		// The shortest index that leaves no ties is best, and otherwise the longest.
		score := []int{matchedCount, fixedCount, 0, len(keys)}
		if i.IsUnique && len(keys) == len(i.Keys) || len(uniqueKey) > 0 && len(appendKeys(keys, uniqueKey...)) == len(keys) {
			score[2], score[3] = 1, -len(keys)
		}
		if len(keys) > 0 && (matchedCount > 0 || len(r.order) == 0) && slices.Compare(score, bestScore) > 0 {
			bestScore, continuation = score, remaining
		}
	}
	return continuation, bestScore != nil
}

// matchIndex counts the leading keys of an index that r orders by, and those that it fixes with eq. remaining has the later keys in
// the direction of the scan, unless the index departs from r's order.
func (r *request) matchIndex(keys []sortKey) (matchedCount, fixedCount int, remaining []sortKey) {
	isBackward := false
	for _, key := range keys {
		switch {
		case matchedCount < len(r.order) && key.Column == r.order[matchedCount].Column:
			isBackward = key.IsDescending != r.order[matchedCount].IsDescending
			matchedCount++
		case len(remaining) == 0 && slices.ContainsFunc(r.filters, func(f filter) bool { return f.column.Name == key.Column && f.operator == "=" && !f.isNegated }):
			fixedCount++
		case matchedCount < len(r.order):
			return matchedCount, fixedCount, nil
		default:
			key.IsDescending, key.HasNullsFirst = key.IsDescending != isBackward, key.HasNullsFirst != isBackward
			remaining = append(remaining, key)
		}
	}
	return matchedCount, fixedCount, remaining
}

func (o ordering) formatExpression(key sortKey) string {
	if c, exists := o.view.findColumn(key.Column); exists && key.IsPrefix {
		return fmt.Sprintf("left(%s::text, %d)", sqltext.QuoteName(c.Name), textPrefixLength)
	} else if exists {
		return c.formatComparable()
	}
	hashed := o.view.Columns[:min(key.HashedCount, len(o.view.Columns))]
	hash := "hashtextextended(" + sqltext.FormatRowText("", listColumnNames(hashed)) + ", 0)"
	if len(o.uniqueKey) == 0 {
		return hash
	}
	// An update must not move a row that has a key.
	var nullTests []string
	for _, k := range o.uniqueKey {
		nullTests = append(nullTests, o.formatExpression(k)+" is null")
	}
	return "(case when " + strings.Join(nullTests, " or ") + " then " + hash + " end)"
}
