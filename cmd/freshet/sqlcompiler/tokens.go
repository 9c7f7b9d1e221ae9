package sqlcompiler

import (
	"cmp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

type token struct {
	start, end int
	// value is an identifier or keyword as PostgreSQL folds it, and the source text of any other token.
	value  string
	isName bool
}

// isKeyword is false for a quoted name.
func (t token) isKeyword(keyword string) bool {
	return t.value == keyword && t.end-t.start == len(keyword)
}

// scanTokens omits comments and appends an empty token. Text that is not SQL, such as a PL/Python body, may yield no others.
func scanTokens(text string) (tokens []token) {
	scanned, _ := pg.Scan(text)
	for _, t := range scanned.GetTokens() {
		if t.Token == pg.Token_SQL_COMMENT || t.Token == pg.Token_C_COMMENT {
			continue
		}
		value, isName := text[t.Start:max(t.Start, t.End)], t.Token == pg.Token_IDENT || t.KeywordKind != pg.KeywordKind_NO_KEYWORD
		if isName && strings.HasPrefix(value, `"`) {
			value = strings.ReplaceAll(value[1:len(value)-1], `""`, `"`)
		} else if isName {
			value = strings.Map(foldASCII, value)
		}
		tokens = append(tokens, token{int(t.Start), int(t.End), value, isName})
	}
	return append(tokens, token{start: len(text), end: len(text)})
}

func foldASCII(character rune) rune {
	if 'A' <= character && character <= 'Z' {
		return character + 'a' - 'A'
	}
	return character
}

// findToken returns the index of the first token that starts at or after offset.
func findToken(tokens []token, offset int) int {
	index, _ := slices.BinarySearchFunc(tokens, offset, func(t token, offset int) int { return cmp.Compare(t.start, offset) })
	return index
}

// findNameEnd returns the index of the last token of the dotted name that starts at index.
func findNameEnd(tokens []token, index int) int {
	for tokens[index+1].value == "." && tokens[index+2].isName {
		index += 2
	}
	return index
}

// textEdit replaces a byte range. Statements are edited, not regenerated, so that PostgreSQL's error positions map to the file.
type textEdit struct {
	start, end  int
	replacement string
}

func sortEdits(edits []textEdit) []textEdit {
	return slices.SortedStableFunc(slices.Values(edits), func(a, b textEdit) int { return cmp.Compare(a.start, b.start) })
}

// applyEdits ignores an edit that overlaps an earlier one.
func applyEdits(text string, edits []textEdit) string {
	var result strings.Builder
	offset := 0
	for _, edit := range sortEdits(edits) {
		if edit.start >= offset {
			result.WriteString(text[offset:edit.start] + edit.replacement)
			offset = edit.end
		}
	}
	return result.String() + text[offset:]
}

// getOriginalOffset maps an offset in the result of [applyEdits] to the text before it.
func getOriginalOffset(offset int, edits []textEdit) int {
	for _, edit := range sortEdits(edits) {
		if offset < edit.start+len(edit.replacement) {
			return min(offset, edit.start)
		}
		offset += edit.end - edit.start - len(edit.replacement)
	}
	return offset
}
