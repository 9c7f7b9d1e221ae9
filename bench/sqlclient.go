package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/internal/postgres"
)

type transactionKind int

const (
	insertOrder transactionKind = iota
	renameCustomer
	moveProduct
)

// transactionMix returns the kind of a load's transaction from its index.
type transactionMix func(index int) transactionKind

// selectMixedKind renames a customer in one transaction of 50, and moves a product in one of 1,000.
func selectMixedKind(index int) transactionKind {
	switch {
	case index%1000 == 500:
		return moveProduct
	case index%50 == 25:
		return renameCustomer
	default:
		return insertOrder
	}
}

func selectInsertKind(int) transactionKind { return insertOrder }

// insertOrderSQL is one statement, so that pg_ivm maintains each view once for an order.
const insertOrderSQL = `with new_order as (insert into orders values ($1, $2, '2026-01-01'))
	insert into order_lines values ($1, 1, $3, $4, $5::int * 0.01), ($1, 2, $6, $7, $8::int * 0.01), ($1, 3, $9, $10, $11::int * 0.01)`

// buildTransaction returns a transaction's only statement. It derives everything except id, which is unique in the
// trial, from index, so that every contestant gets the same sequence.
func buildTransaction(kind transactionKind, index int, id int64) (sql string, arguments []any) {
	random := rand.New(rand.NewPCG(seed, uint64(index)))
	switch kind {
	case renameCustomer:
		return `update customers set name = $2 where customer_id = $1`, []any{1 + random.IntN(customerCount), fmt.Sprint("Customer ", id)}
	case moveProduct:
		return `update products set category_id = 1 + category_id % $2 where product_id = $1`, []any{1 + random.IntN(productCount), categoryCount}
	default:
		arguments = []any{id, 1 + random.IntN(customerCount)}
		for range linesPerOrder {
			arguments = append(arguments, 1+random.IntN(productCount), 1+random.IntN(5), 100+random.IntN(9900))
		}
		return insertOrderSQL, arguments
	}
}

// sqlClient is the application: it writes to the tables, and reads the views.
type sqlClient struct {
	writeDB, viewsDB *pgxpool.Pool
	clientCount      int
	lastID           atomic.Int64
}

func newSQLClient(ctx context.Context, writeDB, viewsDB string, clientCount, orderCount int) (c *sqlClient, err error) {
	c = &sqlClient{clientCount: clientCount}
	c.lastID.Store(int64(orderCount))
	if c.writeDB, err = pgxpool.New(ctx, fmt.Sprintf("%s&pool_min_conns=%d&pool_max_conns=%[2]d", writeDB, clientCount)); err != nil {
		return nil, err
	}
	if c.viewsDB, err = pgxpool.New(ctx, viewsDB+"&pool_min_conns=1"); err != nil {
		c.writeDB.Close()
		return nil, err
	}
	return c, nil
}

func (c *sqlClient) closePools() {
	c.writeDB.Close()
	c.viewsDB.Close()
}

// commitTransaction retries after a deadlock or a serialization failure. For insertOrder, id is the order's.
func (c *sqlClient) commitTransaction(ctx context.Context, kind transactionKind, index int) (id int64, _ error) {
	id = c.lastID.Add(1)
	sql, arguments := buildTransaction(kind, index, id)
	for {
		if _, err := c.writeDB.Exec(ctx, sql, arguments...); !postgres.IsContention(err) {
			return id, err
		}
	}
}

// sendAtPeakRate runs the clients, each with one transaction in flight, and returns the number of commits.
func (c *sqlClient) sendAtPeakRate(ctx context.Context, duration time.Duration) (int, error) {
	group, ctx := errgroup.WithContext(ctx)
	var sentCount atomic.Int64
	deadline := time.Now().Add(duration)
	for range c.clientCount {
		group.Go(func() (err error) {
			for err == nil && time.Now().Before(deadline) {
				index := int(sentCount.Add(1))
				_, err = c.commitTransaction(ctx, selectMixedKind(index), index)
			}
			return err
		})
	}
	err := group.Wait()
	return int(sentCount.Load()), err
}

// sendAtRate sends transactions on a schedule while hasNext is true for the next index. It calls onOrder after the
// commit of each new order.
func (c *sqlClient) sendAtRate(ctx context.Context, perSecond int, mix transactionMix, hasNext func(index int) bool, onOrder func(index int, orderID int64, due time.Time)) error {
	group, sending := errgroup.WithContext(ctx)
	waitForSlot := newSchedule(perSecond)
	for index := 0; hasNext(index) && sending.Err() == nil; index++ {
		due := waitForSlot()
		group.Go(func() error {
			id, err := c.commitTransaction(sending, mix(index), index)
			if err == nil && mix(index) == insertOrder {
				onOrder(index, id, due)
			}
			return err
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func (c *sqlClient) waitForOrder(ctx context.Context, orderID int64, pollInterval time.Duration) error {
	query := `select exists (select from ` + orderDetails.getQualifiedName() + ` where order_id = $1)`
	return pollWithTimeout(ctx, pollInterval, sqlWaitTimeout, func() (isVisible bool, _ error) {
		err := c.viewsDB.QueryRow(ctx, query, orderID).Scan(&isVisible)
		return isVisible, err
	})
}

// waitForSentinel inserts an order and waits for it. Views move in commit order, so all earlier commits are then visible.
func (c *sqlClient) waitForSentinel(ctx context.Context) error {
	orderID, err := c.commitTransaction(ctx, insertOrder, 0)
	if err != nil {
		return err
	}
	return c.waitForOrder(ctx, orderID, sentinelPollInterval)
}
