package service

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
)

const (
	connectTimeout = 5 * time.Second
	maxConns       = 16
)

// Database is a setting that holds a PostgreSQL URL or keyword string, optionally with pgxpool's parameters.
type Database string

// Validate returns an error if d is not a connection string.
func (d Database) Validate() error {
	_, err := postgres.ParseURL(string(d))
	return err
}

// Open returns a pool that connects on demand, so a service starts while its database is down.
func (d Database) Open(ctx context.Context) (*pgxpool.Pool, error) { return d.openPool(ctx, nil) }

// OpenWithFixedSettings is [Database.Open] for a pool that only Freshet's own code uses. Its sessions ignore the
// server's, database's and role's defaults for isolation, timeouts, durability, row security and text formats.
func (d Database) OpenWithFixedSettings(ctx context.Context) (*pgxpool.Pool, error) {
	return d.openPool(ctx, postgres.OverrideSessionSettings)
}

func (d Database) openPool(ctx context.Context, afterConnect func(context.Context, *pgx.Conn) error) (*pgxpool.Pool, error) {
	config, err := postgres.ParseURL(string(d))
	if err != nil {
		return nil, err
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	if !strings.Contains(string(d), "pool_max_conns") {
		config.MaxConns = maxConns
	}
	// Behind PgBouncer any connection may receive another client's notifications, which pgx would buffer indefinitely.
	config.ConnConfig.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) {}
	config.AfterConnect = afterConnect
	return pgxpool.NewWithConfig(ctx, config)
}
