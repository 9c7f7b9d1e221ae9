// Projector applies the events to the read model.
package main

import (
	"freshet.test/freshet/cmd/freshet/scaffold/_helpdesk/read"
	"freshet.test/freshet/projector/projectormain"
)

func main() { projectormain.Run(read.Desk) }
