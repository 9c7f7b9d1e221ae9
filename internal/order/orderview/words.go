package orderview

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// plainLetters maps the letters that have no Unicode decomposition, but that users type as plain ASCII.
var plainLetters = strings.NewReplacer("ø", "o", "ł", "l", "đ", "d", "ħ", "h", "ı", "i", "æ", "ae", "œ", "oe")

// AppendWords adds the words of text to words, without case or accents. A word is a run of letters and digits.
func AppendWords(words []string, text string) []string {
	return slices.AppendSeq(words, strings.FieldsFuncSeq(normalizeText(text), isSeparator))
}

func normalizeText(text string) string {
	if utf8.RuneCountInString(text) == len(text) {
		return strings.ToLower(text)
	}
	return plainLetters.Replace(strings.Map(dropAccent, cases.Fold().String(norm.NFKD.String(strings.Map(replaceSymbol, text)))))
}

// replaceSymbol keeps a symbol such as ™ from decomposing into letters that join the preceding word.
func replaceSymbol(r rune) rune {
	if unicode.IsSymbol(r) {
		return ' '
	}
	return r
}

// dropAccent removes only U+0300 to U+036F. Other combining marks distinguish words in Indic scripts and Japanese.
func dropAccent(r rune) rune {
	if '\u0300' <= r && r <= '\u036f' {
		return -1
	}
	return r
}

func isSeparator(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && (r < utf8.RuneSelf || !unicode.IsMark(r))
}
