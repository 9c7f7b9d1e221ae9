package orderview

import (
	"strings"
	"testing"
)

func TestAppendWordsNormalizesText(t *testing.T) {
	for text, expected := range map[string]string{
		"WHITE T-LIGHT HOLDER, 15cm": "white t light holder 15cm",
		"Crème BRÛLÉE":               "creme brulee",
		"Acme™ mug №5":               "acme mug 5",
		"Cre\u0300me":                "creme",
		"Straße ŁÓDŹ Smørrebrød":     "strasse lodz smorrebrod",
		"İSTANBUL ﬁne ＷＩＤＥ":          "istanbul fine wide",
		"ΟΔΌΣ οδός":                  "οδοσ οδοσ",
		"हिंदी":                      "हिंदी",
		"% _ ' \"":                   "",
	} {
		if actual := strings.Join(AppendWords(nil, text), " "); actual != expected {
			t.Errorf("%q: actual %q, expected %q", text, actual, expected)
		}
	}
}
