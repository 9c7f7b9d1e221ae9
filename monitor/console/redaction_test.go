package console_test

import (
	"strings"
	"testing"

	"freshet.test/freshet/monitor"
)

func TestRowValuesAreSentOnlyOnRequest(t *testing.T) {
	const errorText = `invalid input syntax for type bigint: "ann@example.com"`
	f := newDegradedFixture()
	f.letters[0].Error, f.letters[1].Head = errorText, []byte("bob@example.com")
	f.letters[0].Head = []byte("cat@example.com")
	f.explanation.Message = "The projector holds back 2 events behind it: " + strings.Replace(errorText, "ann", "dan", 1)
	f.overview.Reasons = append(f.overview.Reasons, monitor.Reason{
		Code: "projector-failing", Stage: monitor.Projector, Message: "The projector cannot write orders_g1: " + strings.Replace(errorText, "ann", "eve", 1),
	})
	for show, expected := range map[string]string{"": "", "letter-7": "ann cat", "letter-8": "bob", "errors": "dan eve"} {
		html := sendGetRequest(f.newHandler(), "/?type=order&id=1&show="+show).Body.String()
		for name := range strings.FieldsSeq("ann bob cat dan eve") {
			if isShown := strings.Contains(html, name+"@example.com"); isShown != strings.Contains(expected, name) {
				t.Errorf("show=%s: the page has %s@example.com: %v", show, name, isShown)
			}
		}
	}
}
