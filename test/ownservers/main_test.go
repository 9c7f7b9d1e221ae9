package ownservers

import (
	"flag"
	"os"
	"testing"

	"freshet.test/freshet/projector/projectormain"
)

const projectorVariable = "RUN_DESK_PROJECTOR"

var withChaos = flag.Bool("chaos", false, "adopt 1,000,000 rows, and heal a deleted topic and a lost slot")

// TestMain runs the desk's projector if projectorVariable is set. A separate process lets the test measure its memory.
func TestMain(m *testing.M) {
	if os.Getenv(projectorVariable) != "" {
		projectormain.Run(deskProjection)
		return
	}
	m.Run()
}

func TestOwnServers(t *testing.T) {
	e := startEnvironment(t, "shop", "desk")
	t.Run("deployments", func(t *testing.T) {
		for _, d := range []struct {
			name string
			test func(*testing.T, *environment)
		}{{"desk", testAdoption}, {"shop", testShop}} {
			t.Run(d.name, func(t *testing.T) {
				if !*withChaos { // the shop's faults would also invalidate the desk's slot
					t.Parallel()
				}
				d.test(t, e)
			})
		}
	})
	t.Run("no role can access the other deployment", e.checkIsolation)
	t.Run("no password leaks", e.checkNoPasswordLeaks)
}
