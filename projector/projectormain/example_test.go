package projectormain_test

import (
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/projector/projectormain"
)

func ExampleRun() {
	var tickets, reports projection.Projection // yours; each is built, versioned and rebuilt by itself
	projectormain.Run(tickets, reports)
}
