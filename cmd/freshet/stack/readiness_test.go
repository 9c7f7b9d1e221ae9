package stack

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStartupErrorIncludesOnlyLatestRunLog(t *testing.T) {
	s, err := newStack(t.TempDir())
	require.NoError(t, errors.Join(err, os.Mkdir(s.joinPath(runDirectory), 0o700), os.Mkdir(s.joinPath(logDirectory), 0o700)))
	for _, line := range []string{"first error", "second error"} {
		require.NoError(t, s.spawnProcess(Projector, processSpec{Command: []string{"echo", line}, Listen: "127.0.0.1:0"}))
		err := s.waitUntil(t.Context(), Projector, func(context.Context) error { return errors.New("not ready") })
		if err == nil || !strings.HasSuffix(err.Error(), "ends with:\n  "+line) {
			t.Errorf("got %v, expected only %q", err, line)
		}
	}
}
