package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadmeTourPrintsDocumentedOutput(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	cli := newCLIFixture(t)
	require.NoError(cli, err)
	_, tour, _ := strings.Cut(string(readme), "## A tour")
	tour, _, _ = strings.Cut(tour, "\n## ")
	var script string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(tour, -1) {
		script += block[1]
	}

	cli.expectCommand("up --detach --free-ports", 0)
	stackInfo := cli.readStackFile()
	script = strings.NewReplacer(
		"go run ./cmd/freshet", fmt.Sprintf("%q", os.Args[0]), ".freshet/", `"$FRESHET_DIR"/`,
		"localhost:8080", stackInfo.CommandURL, "localhost:8081", stackInfo.QueryURL,
	).Replace(script)

	// Each annotation applies to the output since the previous annotation.
	const separator = "\n--- annotation ---\n"
	annotationPattern := regexp.MustCompile(`# → (.*)`)
	shell := exec.Command("bash", "-c", annotationPattern.ReplaceAllString(script, "; printf '"+separator+"'"))
	shell.Env = cli.newCommand("").Env
	output, err := shell.CombinedOutput()
	require.NoError(cli, err)
	annotations, printed := annotationPattern.FindAllStringSubmatch(script, -1), strings.Split(string(output), separator)
	if len(annotations) == 0 || len(printed) != len(annotations)+1 {
		t.Fatalf("the tour has %d annotations, and printed:\n%s", len(annotations), output)
	}
	for i, annotation := range annotations {
		if !strings.Contains(printed[i], annotation[1]) {
			t.Errorf("expected %s in:\n%s", annotation[1], printed[i])
		}
	}
}
