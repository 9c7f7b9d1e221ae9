package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"
)

var printedLoadCommand = regexp.MustCompile("`(freshet load [^`]+)`")

// checkLoadWithoutIDs loads files that have an identical order without an orderId in common.
func (t cliFixture) checkLoadWithoutIDs() {
	const order = `{"currency":"CHF","lines":[{"sku":"mug","name":"Mug","quantity":1,"unitPrice":850}]}` + "\n"
	directory := t.TempDir()
	t.env = []string{"TMPDIR=" + directory}
	writeOrders := func(name, content string) (path string) {
		path = filepath.Join(directory, name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	expectOrderCount := func(expected int) {
		t.Helper()
		if actual := t.queryText(t.readStackFile().WriteDB, `select count(*)::text from orders where currency = 'CHF'`); actual != fmt.Sprint(expected) {
			t.Fatalf("got %s orders, expected %d", actual, expected)
		}
	}

	monday, tuesday := writeOrders("mon.ndjson", order), writeOrders("tue.ndjson", order+order)
	t.expectCommand("load "+monday, 0, "1 placed")
	t.expectCommand("load "+monday, 0, "1 already there")
	for range 2 {
		t.runPrintedLoad(t.expectCommand("load "+tuesday, 1, "line 1", "--skip-duplicates"))
		expectOrderCount(3)
	}
	t.expectCommand("load --skip-duplicates "+tuesday, 0, "2 already there")

	writeOrders("mon.ndjson", order+strings.Replace(order, "850", "900", 1))
	t.expectCommand("load "+monday, 0, "1 placed, 1 already there")
	expectOrderCount(4)

	// Another export under the same path is another file.
	writeOrders("mon.ndjson", strings.Replace(order, "850", "950", 1)+order)
	t.runPrintedLoad(t.expectCommand("load "+monday, 1, "line 2"))
	expectOrderCount(6)

	t.expectCommand("load --batch wed "+writeOrders("wed.ndjson", order), 0, "1 placed")
	t.expectCommand("load --batch wed "+writeOrders("wed-copy.ndjson", order+order), 0, "1 placed, 1 already there")
	expectOrderCount(8)

	t.expectCommand("load "+writeOrders("empty.ndjson", "\n"), 0, "has no orders")
}

// runPrintedLoad runs the load command that output has in backquotes, in a shell without FRESHET_DIR.
func (t cliFixture) runPrintedLoad(output string) {
	t.Helper()
	match := printedLoadCommand.FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("no load command is printed:\n%s", output)
	}
	program := t.newCommand("")
	shell := exec.Command("sh", "-c", `freshet() { "$0" "$@"; }; unset FRESHET_DIR; `+match[1], program.Path)
	shell.Env = program.Env
	if printed, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", match[1], err, printed)
	}
}
