package views

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"freshet.test/freshet/service/problem"
)

const (
	defaultLimit, maxLimit = 50, 500
	maxFilterCount         = 50
	maxOrderKeyCount       = 16
)

// The parameters that are not filters. The guard has already removed tokenParameter.
const (
	selectParameter = "select"
	orderParameter  = "order"
	limitParameter  = "limit"
	cursorParameter = "cursor"
	tokenParameter  = "token"
)

var reservedParameters = []string{selectParameter, orderParameter, limitParameter, cursorParameter, tokenParameter}

// request is a query string that is valid for view.
type request struct {
	view     *view
	selected []column
	filters  []filter
	order    []sortKey
	limit    int // 0 if absent
	cursor   string
}

func parseRequest(v *view, rawQuery string) (*request, error) {
	r, isSeen := &request{view: v, selected: v.Columns}, map[string]bool{}
	for pair := range strings.SplitSeq(rawQuery, "&") {
		rawName, rawValue, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(rawName)
		value, err := url.QueryUnescape(rawValue)
		switch {
		case pair == "":
		case nameErr != nil || err != nil:
			err = rejectParameter(rawName, "must be percent-encoded, with %%25 for %%")
		case !slices.Contains(reservedParameters, name):
			err = r.parseFilter(name, value)
		case isSeen[name]:
			err = rejectParameter(name, "must be given once")
		case value != "":
			isSeen[name], err = true, r.parseOption(name, value)
		}
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

// rejectParameter returns a 400. The client controls name.
func rejectParameter(name, format string, args ...any) error {
	return problem.Malformed.At(fmt.Sprintf("%.100s", name), format, args...)
}

func (r *request) parseOption(name, value string) (err error) {
	switch name {
	case selectParameter:
		return r.parseSelect(value)
	case orderParameter:
		return r.parseOrder(value)
	case limitParameter:
		if r.limit, err = strconv.Atoi(value); err != nil || r.limit < 1 || r.limit > maxLimit {
			return problem.Invalid.At(name, "must be a whole number from 1 to %d, not %.100q", maxLimit, value)
		}
	case cursorParameter:
		r.cursor = value
	default:
		return rejectParameter(name, "must be written without percent-encoding")
	}
	return nil
}

func (r *request) parseSelect(list string) error {
	if list == "*" {
		return nil
	}
	r.selected = nil
	return forEachItem(selectParameter, list, ",", func(name, suffix string) error {
		c, err := r.resolveColumn(selectParameter, name+suffix)
		if !slices.Contains(r.selected, c) {
			r.selected = append(r.selected, c)
		}
		return err
	})
}

func (r *request) parseOrder(list string) error {
	return forEachItem(orderParameter, list, ",.", func(name, suffix string) error {
		if _, err := r.resolveColumn(orderParameter, name); err != nil {
			return err
		}
		key := sortKey{Column: name}
		nulls, isDescending := strings.CutPrefix(suffix, ".desc")
		if key.IsDescending, key.HasNullsFirst = isDescending, isDescending; !isDescending {
			nulls = strings.TrimPrefix(suffix, ".asc")
		}
		switch nulls {
		case "":
		case ".nullsfirst", ".nullslast":
			key.HasNullsFirst = nulls == ".nullsfirst"
		default:
			return rejectParameter(orderParameter, "has the unknown direction %.100q; use .asc or .desc, and then .nullsfirst or .nullslast", suffix)
		}
		if r.order = appendKeys(r.order, key); len(r.order) > maxOrderKeyCount {
			return rejectParameter(orderParameter, "must have at most %d columns", maxOrderKeyCount)
		}
		return nil
	})
}

func (r *request) resolveColumn(parameter, name string) (column, error) {
	c, exists := r.view.findColumn(name)
	if !exists {
		return c, rejectParameter(parameter, "names the unknown column %.100q; the columns are %s", name, strings.Join(listColumnNames(r.view.Columns), ", "))
	}
	return c, nil
}

// forEachItem splits a comma-separated list. An item's text is either in double quotes, with backslash escapes, or ends before one of
// delimiters. suffix is the rest of the item.
func forEachItem(parameter, list, delimiters string, visit func(text, suffix string) error) error {
	for hasMore := true; hasMore; {
		text, rest, isTerminated := cutText(list, delimiters)
		if !isTerminated {
			return rejectParameter(parameter, "lacks the closing double quote of %.100q", list)
		}
		var suffix string
		suffix, list, hasMore = strings.Cut(rest, ",")
		if err := visit(text, suffix); err != nil {
			return err
		}
	}
	return nil
}

func cutText(input, delimiters string) (text, rest string, isTerminated bool) {
	if !strings.HasPrefix(input, `"`) {
		if end := strings.IndexAny(input, delimiters); end >= 0 {
			return input[:end], input[end:], true
		}
		return input, "", true
	}
	var unquoted []byte
	for i := 1; i < len(input); i++ {
		if input[i] == '"' {
			return string(unquoted), input[i+1:], true
		}
		if input[i] == '\\' && i+1 < len(input) {
			i++
		}
		unquoted = append(unquoted, input[i])
	}
	return "", "", false
}

// formatFilterName returns the name of the parameter that filters the column name.
func formatFilterName(name string) string {
	if slices.Contains(reservedParameters, name) || strings.HasPrefix(name, `"`) {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(name) + `"`
	}
	return name
}
