package write

// The aggregate types. Each has a topic, and each customer or ticket has its own history of events.
const (
	Customer = "customer"
	Ticket   = "ticket"
)

// CustomerNamed is the data of a customer's first event, and of each change of name.
type CustomerNamed struct {
	Name string `json:"name"`
}

// TicketOpened is the data of a ticket's first event. Its second, TicketClosed, has none.
type TicketOpened struct {
	CustomerID string `json:"customerId"`
	Title      string `json:"title"`
}
