package stack

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

// WaitForHeartbeat returns once the read database's watermark is later than the time of the call. Every event committed
// before the call has then reached the read database.
func (s *Stack) WaitForHeartbeat(ctx context.Context) error {
	since, err := s.readWriteDBClock(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", WriteDB, err)
	}
	readDB, err := pgxpool.New(ctx, s.ReadDB)
	if err != nil {
		return err
	}
	defer readDB.Close()

	// Any running projector suffices, and a test may have stopped the first.
	projector := Projector
	for _, component := range listProjectors(len(s.ProjectorURLs)) {
		if s.isRunning(component) {
			projector = component
			break
		}
	}
	return s.waitUntil(ctx, projector, func(ctx context.Context) error {
		hasWatermark, err := readdb.HasWatermarkAfter(ctx, readDB, since)
		if err == nil && !hasWatermark {
			err = fmt.Errorf("no heartbeat record has reached the read database on every partition; see also %s", s.GetLogPath(Connect))
		}
		return err
	})
}

// waitForRowsTopic returns once the connector has sent a new record to the topic of [event.RowsType]. Unlike
// [Stack.WaitForHeartbeat], it needs no projection.
func (s *Stack) waitForRowsTopic(ctx context.Context) error {
	admin, err := kafkaadmin.NewAdmin(s.GetServers().Kafka, s.Name)
	if err != nil {
		return err
	}
	defer admin.Close()
	var initialOffsets []int64
	return s.waitUntil(ctx, Connect, func(ctx context.Context) error {
		topics, err := admin.ReadOffsets(ctx, []string{event.RowsType})
		if err != nil {
			return err
		}
		if len(initialOffsets) == 0 {
			initialOffsets = topics[0].End
		}
		if slices.Equal(topics[0].End, initialOffsets) {
			return fmt.Errorf("no heartbeat record has reached the topic %s", s.Name.Topic(event.RowsType))
		}
		return nil
	})
}

func (s *Stack) readWriteDBClock(ctx context.Context) (time.Time, error) {
	db, err := pgx.Connect(ctx, s.WriteDB)
	if err != nil {
		return time.Time{}, err
	}
	defer db.Close(ctx)
	return postgres.ReadClock(ctx, db)
}
