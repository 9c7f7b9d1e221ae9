// Package orderview is the contract between the orders projection and the query API.
package orderview

import (
	"time"

	"freshet.test/freshet/internal/order/orderevent"
)

// Projection is the name of the projection, and so of the schema that queries read.
const Projection = "orders"

// Change is one entry of an order's history.
type Change struct {
	Version int64             `json:"version"`
	Type    orderevent.Type   `json:"type"`
	Status  orderevent.Status `json:"status"`
	At      time.Time         `json:"at"`
}
