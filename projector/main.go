// Projector keeps the order service's read model in step with the events in Kafka.
package main

import (
	"freshet.test/freshet/projector/internal/orders"
	"freshet.test/freshet/projector/projectormain"
)

func main() {
	projectormain.Run(orders.Projection)
}
