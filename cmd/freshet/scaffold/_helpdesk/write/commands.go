// Package write is the write model: its tables, the commands that change them, and the events that record the changes.
package write

import (
	"context"
	"embed"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/service/migrate"
)

//go:embed *.sql
var migrations embed.FS

// Tables are created and updated by "commandsvc migrate", which "freshet up" runs.
var Tables = migrate.Tables{Migrations: migrations, VersionTable: "desk_migrations", Grants: migrate.Grants("customers", "tickets")}

// RejectionError is the reason why a command is invalid in the current state. The command changed nothing.
type RejectionError string

func (e RejectionError) Error() string { return string(e) }

// NameCustomer adds a customer, or renames one.
func NameCustomer(ctx context.Context, db *pgxpool.Pool, id, name string) (event.Token, error) {
	named := outbox.Event{Aggregate: event.Aggregate{Type: Customer, ID: id}, Type: "CustomerNamed", Data: CustomerNamed{Name: name}}
	return commitWithEvent(ctx, db, named, "", `insert into customers values ($1, $2) on conflict (id) do update set name = $2`, id, name)
}

// OpenTicket opens a ticket for a known customer.
func OpenTicket(ctx context.Context, db *pgxpool.Pool, id string, t TicketOpened) (event.Token, error) {
	opened := outbox.Event{Aggregate: event.Aggregate{Type: Ticket, ID: id}, Type: "TicketOpened", Data: t}
	return commitWithEvent(ctx, db, opened, "the ticket's id is taken, or its customer is unknown",
		`insert into tickets select $1, id, $3, true from customers where id = $2 on conflict do nothing`, id, t.CustomerID, t.Title)
}

// CloseTicket closes an open ticket.
func CloseTicket(ctx context.Context, db *pgxpool.Pool, id string) (event.Token, error) {
	closed := outbox.Event{Aggregate: event.Aggregate{Type: Ticket, ID: id}, Type: "TicketClosed"}
	return commitWithEvent(ctx, db, closed, "no open ticket has that id", `update tickets set open = false where id = $1 and open`, id)
}

// commitWithEvent runs sql and appends e in one transaction, so that both or neither are committed. If sql changes no row,
// it returns ifUnchanged.
func commitWithEvent(ctx context.Context, db *pgxpool.Pool, e outbox.Event, ifUnchanged RejectionError, sql string, args ...any) (event.Token, error) {
	var tokens []event.Token
	err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		changed, err := tx.Exec(ctx, sql, args...)
		if err != nil {
			return err
		}
		if changed.RowsAffected() == 0 {
			return ifUnchanged
		}
		tokens, err = outbox.Append(ctx, tx, e)
		return err
	})
	if err != nil {
		return event.Token{}, err
	}
	return tokens[0], nil
}
