package fresh

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgxlisten"

	"freshet.test/freshet/internal/readdb"
)

// Each notification wakes a backend and this process, so a guard stops listening after listenIdleTimeout without a
// waiter.
const listenIdleTimeout = time.Second

func (g *Guard) listenForNotifications(ctx context.Context) {
	listener := &pgxlisten.Listener{
		Connect: func(ctx context.Context) (*pgx.Conn, error) { return connectOutsidePool(ctx, g.pool) },
		// The server may restart from an older backup.
		LogError:       func(context.Context, error) { g.snapshot.Store(nil) },
		ReconnectDelay: pollInterval,
	}
	listener.Handle(readdb.GetNotificationChannel(g.projection), pgxlisten.HandlerFunc(g.handleNotification))
	_ = listener.Listen(ctx) // it returns only when ctx ends
}

func (g *Guard) handleNotification(ctx context.Context, notification *pgconn.Notification, conn *pgx.Conn) error {
	idleCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.mu.Lock()
	hasWaiters, hadRecentWaiter := len(g.waiters) > 0, time.Since(g.lastWaiterAt) < listenIdleTimeout
	g.onWaiter = cancel
	g.mu.Unlock()
	if hasWaiters {
		g.requestPoll()
	}
	if hasWaiters || hadRecentWaiter {
		return nil
	}

	channel := pgx.Identifier{notification.Channel}.Sanitize()
	if _, err := conn.Exec(ctx, "unlisten "+channel); err != nil {
		return err
	}
	discardNotifications(idleCtx, conn)
	_, err := conn.Exec(ctx, "listen "+channel)
	g.requestPoll() // for the missed notifications
	return err
}

// discardNotifications returns when ctx is canceled or the connection is lost. The next use of conn reports the latter.
func discardNotifications(ctx context.Context, conn *pgx.Conn) {
	for {
		if _, err := conn.WaitForNotification(ctx); err != nil {
			return
		}
	}
}
