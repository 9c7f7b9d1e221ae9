package provision

import (
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"

	"freshet.test/freshet/connect"
)

func TestExtractOverridesIgnoresChangedDefaults(t *testing.T) {
	defaults := omitSettings(untrackedDefaults, []string{"slot.retry.delay.ms"})
	defaults["poll.interval.ms"], defaults["added.later"], defaults["database.port"] = "2", "true", "5432"

	untracked := omitSettings(untrackedDefaults, []string{"producer.override.linger.ms"})
	untracked["database.user"], untracked["database.sslrootcert"], untracked["database.port"] = "cdc", "/ca.pem", "5432"
	tracked := maps.Clone(untracked)
	tracked[overridesSetting] = "database.port,producer.override.linger.ms"

	for name, c := range map[string]struct{ stored, expected connect.Config }{
		"no connector": {nil, connect.Config{}},
		"untracked":    {untracked, connect.Config{"database.user": "cdc", "database.sslrootcert": "/ca.pem", "database.sslmode": "", "producer.override.linger.ms": ""}},
		"tracked":      {tracked, connect.Config{"database.port": "5432", "producer.override.linger.ms": ""}},
	} {
		actual, _ := extractOverrides(c.stored, defaults)
		if diff := cmp.Diff(c.expected, actual); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", name, diff)
		}
	}
}
