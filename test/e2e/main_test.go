package e2e

import (
	"flag"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

const secondProjector = stack.Projector + "-2"

var (
	workDir string
	spans   = &spanSink{}

	buildBinaries = sync.OnceValues(func() (string, error) {
		binDir := filepath.Join(workDir, "bin")
		return binDir, testutil.BuildPrograms(testutil.ProjectRoot, binDir)
	})

	startSharedPipeline = sync.OnceValues(func() (*pipeline, error) {
		return startPipeline(stack.Options{Dir: getSharedStackDir(), Projectors: 2, Env: []string{
			"TZ=Pacific/Kiritimati", "PGTZ=America/Adak", // the two zones differ by 24 hours
			"OTEL_EXPORTER_OTLP_ENDPOINT=" + httptest.NewServer(spans).URL,
			"OTEL_TRACES_SAMPLER=parentbased_always_off", "OTEL_BSP_SCHEDULE_DELAY=100",
		}})
	})
)

func getSharedStackDir() string { return filepath.Join(workDir, "shared") }

func TestMain(m *testing.M) {
	var err error
	if workDir, err = os.MkdirTemp("", "freshet-e2e-"); err != nil {
		log.Fatal(err)
	}
	failed := m.Run() != 0
	if err := stack.StopStack(getSharedStackDir()); err != nil {
		log.Fatal(err)
	}
	if failed {
		fmt.Println("The stack's logs are in", workDir)
		return
	}
	_ = os.RemoveAll(workDir) // a leftover temporary directory is no test failure
}

var (
	seed            = flag.Uint64("seed", 1, "seed of the random commands")
	withChaos       = flag.Bool("chaos", false, "also run the slow tests")
	minFaultCount   = flag.Int("faults", 200, "TestChaos runs until it has injected this many faults")
	minCommandCount = flag.Int("commands", 200_000, "TestChaos runs until this many commands are acknowledged")
	commandRate     = flag.Int("rate", 600, "TestChaos sends about this many commands per second")
	faultFilter     = flag.String("only", "", "TestChaos injects only the faults whose names contain this substring")
)

// skipUnlessChaos skips a slow test unless the -chaos flag is set.
func skipUnlessChaos(t *testing.T) {
	t.Helper()
	if !*withChaos {
		t.Skip("slow; run it with -chaos")
	}
}
