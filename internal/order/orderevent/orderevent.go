// Package orderevent defines the events that the order service's write side sends to its read side.
package orderevent

import "time"

// AggregateType is the aggregate type of orders, which determines their topic.
const AggregateType = "order"

// MaxBodyBytes is the size limit of a command's body. It fits the largest event, indented or escaped.
const MaxBodyBytes = 2 << 20

// Type names an event.
type Type string

// The events of an order.
const (
	TypePlaced        Type = "OrderPlaced"
	TypeLinesChanged  Type = "OrderLinesChanged"
	TypeStatusChanged Type = "OrderStatusChanged"
	TypeDeleted       Type = "OrderDeleted"
)

// Status is a state in an order's life cycle.
type Status string

// The statuses of an order.
const (
	StatusPlaced    Status = "placed"
	StatusPaid      Status = "paid"
	StatusShipped   Status = "shipped"
	StatusDelivered Status = "delivered"
	StatusCancelled Status = "cancelled"
)

// Statuses lists every status.
var Statuses = []Status{StatusPlaced, StatusPaid, StatusShipped, StatusDelivered, StatusCancelled}

// Line is a quantity of one product, at a price in minor units.
type Line struct {
	SKU       string `json:"sku"`
	Name      string `json:"name"`
	Quantity  int64  `json:"quantity"`
	UnitPrice int64  `json:"unitPrice"`
}

// Placed is the data of an order's first event. A guest has no CustomerID.
type Placed struct {
	CustomerID string    `json:"customerId,omitzero"`
	Currency   string    `json:"currency"`
	Country    string    `json:"country,omitzero"`
	PlacedAt   time.Time `json:"placedAt"`
	Lines      []Line    `json:"lines"`
}

// LinesChanged replaces all lines.
type LinesChanged struct {
	Lines []Line `json:"lines"`
}

// StatusChanged sets the order's status.
type StatusChanged struct {
	Status Status `json:"status"`
}

// Deleted is the data of an order's last event.
type Deleted struct{}

// Event is one of [Placed], [LinesChanged], [StatusChanged] and [Deleted].
type Event interface{ GetType() Type }

// GetType returns [TypePlaced].
func (Placed) GetType() Type { return TypePlaced }

// GetType returns [TypeLinesChanged].
func (LinesChanged) GetType() Type { return TypeLinesChanged }

// GetType returns [TypeStatusChanged].
func (StatusChanged) GetType() Type { return TypeStatusChanged }

// GetType returns [TypeDeleted].
func (Deleted) GetType() Type { return TypeDeleted }
