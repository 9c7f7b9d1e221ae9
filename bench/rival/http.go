package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/order/orderevent"
)

var (
	errInvalid  = errors.New("the request is not valid")
	errRejected = errors.New("the id is taken, or the order cannot move to this status")
)

// routes maps patterns to handlers, which return a status and a value to send as JSON.
type routes map[string]func(*http.Request) (int, any, error)

func serveHTTP(ctx context.Context, address string, handlers routes) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	for pattern, handle := range handlers {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			status, body, err := handle(r)
			if err != nil {
				status, body = getHTTPStatus(err), map[string]string{"detail": err.Error()}
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			if err := json.MarshalWrite(w, body); err != nil {
				slog.Warn("cannot write the response", "error", err)
			}
		})
	}
	server := &http.Server{Addr: address, Handler: mux}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return server.ListenAndServe()
}

func getHTTPStatus(err error) int {
	switch {
	case errors.Is(err, errInvalid):
		return http.StatusUnprocessableEntity
	case errors.Is(err, errRejected):
		return http.StatusConflict
	case errors.Is(err, pgx.ErrNoRows):
		return http.StatusNotFound
	default:
		return http.StatusInternalServerError
	}
}

func newCommandRoutes(write writer) routes {
	executeChange := func(r *http.Request, status int, c change) (int, any, error) {
		version, err := write(r.Context(), c)
		if errors.Is(err, pgx.ErrNoRows) {
			err = errRejected
		}
		return status, struct {
			OrderID string `json:"orderId"`
			Version int64  `json:"version"`
		}{c.orderID, version}, err
	}
	return routes{
		"POST /v1/orders": func(r *http.Request) (int, any, error) {
			var order struct {
				OrderID string `json:"orderId"`
				orderevent.Placed
			}
			if err := json.UnmarshalRead(r.Body, &order); err != nil || order.OrderID == "" || !isValidOrder(order.Placed) {
				return 0, nil, errors.Join(errInvalid, err)
			}
			return executeChange(r, http.StatusCreated, newPlacement(order.OrderID, order.Placed))
		},
		"POST /v1/orders/{id}/status": func(r *http.Request) (int, any, error) {
			var e orderevent.StatusChanged
			if err := json.UnmarshalRead(r.Body, &e); err != nil {
				return 0, nil, errors.Join(errInvalid, err)
			}
			return executeChange(r, http.StatusOK, newStatusChange(r.PathValue("id"), e))
		},
	}
}

func isValidOrder(order orderevent.Placed) bool {
	return len(order.Currency) == 3 && len(order.Lines) > 0 &&
		!slices.ContainsFunc(order.Lines, func(l orderevent.Line) bool { return l.SKU == "" || l.Quantity < 1 || l.UnitPrice < 0 })
}

type orderView struct {
	OrderID    string         `json:"orderId"`
	Version    int64          `json:"version"`
	Status     string         `json:"status"`
	CustomerID *string        `json:"customerId"`
	Currency   string         `json:"currency"`
	Country    *string        `json:"country"`
	PlacedAt   time.Time      `json:"placedAt"`
	Total      int64          `json:"total"`
	Lines      jsontext.Value `json:"lines"`
	History    jsontext.Value `json:"history"`
}

type dailySale struct {
	Day      string `json:"day"`
	Currency string `json:"currency"`
	Orders   int64  `json:"orders"`
	Revenue  int64  `json:"revenue"`
}

func newQueryRoutes(db *pgxpool.Pool) routes {
	return routes{
		"GET /v1/orders/{id}": func(r *http.Request) (int, any, error) {
			rows, _ := db.Query(r.Context(), `select order_id, version, status, customer_id, currency, country, placed_at, total, lines, history
				from orders where order_id = $1`, r.PathValue("id"))
			order, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[orderView])
			return http.StatusOK, order, err
		},
		"GET /v1/reports/daily-sales": func(r *http.Request) (int, any, error) {
			rows, _ := db.Query(r.Context(), `select day::text, currency, orders, revenue::bigint from daily_sales where currency = $1 order by day`,
				r.FormValue("currency"))
			days, err := pgx.CollectRows(rows, pgx.RowToStructByPos[dailySale])
			return http.StatusOK, map[string][]dailySale{"items": days}, err
		},
	}
}
