package fold

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// idTypeTimeout bounds how long a write database that hangs delays a consumer's start.
const idTypeTimeout = 2 * time.Second

// checkID rejects an id that would become a second aggregate for a row of the Snapshot, or that no row can have.
func (s *Source) checkID(id string) error {
	idType := s.idType.Load()
	if idType == nil {
		return nil
	}
	switch canonicalID := idType.CanonicalizeID(id); canonicalID {
	case id:
		return nil
	case "":
		return fmt.Errorf("the aggregate id %q is not a value of %s, the type of the Snapshot's id column", id, *idType)
	default:
		return fmt.Errorf("the aggregate id %q is not spelled as PostgreSQL prints a %s: expected %q", id, *idType, canonicalID)
	}
}

// loadIDTypes reads the id types from the write database, and stores them with the generation. If that database does
// not answer, it takes the stored ones.
func (t *Tables) loadIDTypes(ctx context.Context, readDB, writeDB *pgxpool.Pool) error {
	writeCtx, cancel := context.WithTimeout(ctx, idTypeTimeout)
	defer cancel()
	_, _ = t.projection.OpenSources(writeCtx, writeDB) // the runner's periodic check reports an error

	known := map[string]string{}
	for aggregateType, s := range t.projection.sources {
		if idType := s.idType.Load(); idType != nil {
			known[aggregateType] = string(*idType)
		}
	}
	stored, err := readdb.MergeIDTypes(ctx, readDB, t.generation, known)
	for aggregateType, s := range t.projection.sources {
		if idType, isStored := stored[aggregateType]; isStored {
			s.idType.CompareAndSwap(nil, new(writedb.IDType(idType)))
		}
	}
	return err
}
