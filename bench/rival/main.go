// Command rival is one process of an outbox pipeline as a Go team would build it without Freshet. It serves the calls
// that the benchmark makes, and keeps the same read tables as Freshet.
//
//	design     write side                     relay               projector
//	textbook   BEGIN, two statements, COMMIT  Debezium            a transaction an event
//	watermill  the same, with watermill-sql   Watermill's         a transaction an event, partitions in parallel
//	tuned      one statement                  Debezium            500 events a transaction, partitions in parallel
package main

import (
	"context"
	_ "embed"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/sql"
)

type design string

const (
	textbook      design = "textbook"
	withWatermill design = "watermill"
	tuned         design = "tuned"
)

const (
	tunedBatchSize = 500
	// Enough for concurrent commands to share PostgreSQL's flushes.
	poolSize = "&pool_max_conns=16"
)

var (
	//go:embed write.sql
	writeSchema string
	//go:embed read.sql
	readSchema string
)

type settings struct {
	Part    string `arg:"" enum:"migrate,commandsvc,forwarder,projector,queryapi"`
	Design  design `required:"" enum:"textbook,watermill,tuned"`
	WriteDB string `required:"" env:"RIVAL_WRITE_DB"`
	ReadDB  string `required:"" env:"RIVAL_READ_DB"`
	Kafka   string `required:""`
	Topic   string `required:""`
	Group   string `required:""`
	Workers int    `required:""`
	Listen  string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var s settings
	command := kong.Parse(&s)
	if err := s.runComponent(ctx); ctx.Err() == nil {
		command.FatalIfErrorf(err, "%s %s", s.Design, s.Part)
	}
}

func (s settings) runComponent(ctx context.Context) error {
	// A pool connects on demand, so each component uses only its own database.
	writeDB, err := pgxpool.New(ctx, s.WriteDB+poolSize)
	if err != nil {
		return err
	}
	readDB, err := pgxpool.New(ctx, s.ReadDB+poolSize+"&search_path=orders")
	if err != nil {
		return err
	}
	switch s.Part {
	case "migrate":
		return s.migrateDatabases(ctx, writeDB, readDB)
	case "commandsvc":
		return serveHTTP(ctx, s.Listen, newCommandRoutes(s.newWriter(writeDB)))
	case "queryapi":
		return serveHTTP(ctx, s.Listen, newQueryRoutes(readDB))
	case "forwarder":
		return s.runForwarder(ctx, writeDB)
	default:
		return s.runProjector(ctx, readDB)
	}
}

func (s settings) migrateDatabases(ctx context.Context, writeDB, readDB *pgxpool.Pool) error {
	if _, err := writeDB.Exec(ctx, writeSchema); err != nil {
		return err
	}
	if _, err := readDB.Exec(ctx, readSchema+sql.OrdersRead); err != nil || s.Design != withWatermill {
		return err
	}
	outbox, err := newOutboxSubscriber(writeDB)
	if err != nil {
		return err
	}
	return outbox.SubscribeInitialize(outboxTopic)
}

func (s settings) newWriter(db *pgxpool.Pool) writer {
	switch s.Design {
	case tuned:
		return newSingleStatementWriter(db)
	case withWatermill:
		return newTransactionWriter(db, s.publishToOutbox)
	default:
		return newTransactionWriter(db, insertIntoOutbox)
	}
}

func (s settings) runProjector(ctx context.Context, db *pgxpool.Pool) error {
	switch s.Design {
	case tuned:
		return s.consumeTopic(ctx, db, s.Workers, tunedBatchSize)
	case withWatermill:
		return s.runRouter(ctx, db)
	default:
		return s.consumeTopic(ctx, db, 1, 1)
	}
}
