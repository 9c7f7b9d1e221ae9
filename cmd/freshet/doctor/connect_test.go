package doctor

import (
	"strings"
	"testing"
)

func TestDebeziumBelowMinimumVersionFails(t *testing.T) {
	for versions, expected := range map[string]Result{
		"": Fail, "3.6.1.Final": Fail, "2.9.0.Final": Fail, "undefined": Fail,
		"3.7.0.Final": OK, "3.10.0.Final": OK, "4.0.0.Alpha1": OK, "3.6.1.Final 3.7.1.Final": OK,
	} {
		if actual := checkDebeziumVersions(strings.Fields(versions)); actual.result != expected {
			t.Errorf("%q: got %v, expected %s", versions, actual, expected)
		}
	}
}
