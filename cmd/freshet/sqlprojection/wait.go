package sqlprojection

import (
	"context"
	"fmt"
	"slices"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

// waitForSources returns once the serving generation's mirrors include what changed while capture was broken. It fails if a view does.
func (m Manager) waitForSources(ctx context.Context, name string) error {
	for isFirst := true; ; isFirst = false {
		s, err := m.readState(ctx, name)
		g := readdb.FindServingGeneration(s.generations)
		if err != nil || g == nil {
			return err
		}
		rows, err := readdb.ReadRowsState(ctx, m.Operator.ReadDB, *g)
		if postgres.IsSchemaMismatch(err) {
			return nil // the generation is being replaced, or only the projector's and the monitor's roles may read it
		} else if err != nil {
			return err
		}
		fingerprints, err := capture.ReadFingerprints(ctx, m.WriteDB, name, g.Version)
		if err != nil {
			return err
		}
		if isCurrent := slices.Equal(fingerprints, rows.Fingerprints); isCurrent && rows.FailedView != "" {
			return fmt.Errorf("version %d of %s is unchanged, and its view %s fails: %s; correct the source rows or the file", g.Version, name, rows.FailedView, rows.ViewError)
		} else if isCurrent {
			return nil
		}
		if now, err := postgres.ReadClock(ctx, m.Operator.ReadDB); err != nil {
			return err
		} else if !g.HasLiveProjector(now) {
			m.Progress("no projector is running; once one does, it compares the source tables with their mirrors")
			return nil
		}
		if isFirst {
			m.Progress("waiting for a projector to compare the source tables with their mirrors; if that does not end, see `freshet status`")
		}
		if err := ctxtime.SleepForDuration(ctx, pollInterval); err != nil {
			return err
		}
	}
}
