package provision_test

import (
	"testing"

	"freshet.test/freshet/internal/provision"
)

func TestAddToCommandsAppendsDirectoryFlag(t *testing.T) {
	for _, c := range []struct {
		directory      provision.StackDirectory
		text, expected string
	}{
		{"", "freshet doctor", "freshet doctor"},
		{"/srv/a", "freshet doctor", "freshet doctor --dir /srv/a"},
		{"/srv/a", "freshet doctor --dir /srv/a", "freshet doctor --dir /srv/a"},
		{"/srv/a", "run `freshet verify`, or `psql`", "run `freshet verify --dir /srv/a`, or `psql`"},
		{"/srv/a", "start your projector", "start your projector"},
		{"/it's $here", "freshet down", `freshet down --dir '/it'\''s $here'`},
	} {
		if actual := c.directory.AddToCommands(c.text); actual != c.expected {
			t.Errorf("got %q, expected %q", actual, c.expected)
		}
	}
}
