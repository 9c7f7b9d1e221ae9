package main

import (
	"errors"
	"fmt"
	"os"

	"freshet.test/freshet/cmd/freshet/load"
	"freshet.test/freshet/internal/provision"
)

// duplicateFile collects the [load.Ambiguous] and [load.Unattributed] orders in a temporary file. Loading that file under
// a batch of its own places exactly those orders, and is safe to repeat.
type duplicateFile struct {
	file          *os.File
	err           error
	count         int
	firstPosition string
	batch         string
	// differsFromEarlierLoad is false while every result is [load.Unattributed], as when a load is repeated across an upgrade.
	differsFromEarlierLoad bool
}

// recordResult is called with the result of each accepted line without an id.
func (d *duplicateFile) recordResult(r load.Result) {
	d.differsFromEarlierLoad = d.differsFromEarlierLoad || r.Outcome != load.Unattributed
	if r.Outcome != load.Ambiguous && r.Outcome != load.Unattributed {
		return
	}
	if d.count++; d.count == 1 {
		d.firstPosition, d.batch = r.Line.FormatPosition(), r.SourceID
		d.file, d.err = os.CreateTemp("", "freshet-duplicates-*.ndjson")
	}
	if d.err == nil {
		_, d.err = fmt.Fprintf(d.file, "%s\n", r.Line.Text)
	}
}

// closeAndReportDuplicates closes the file and returns an error that lists the remedies, or nil if no order was recorded. urlFlags
// is included in the printed command.
func (d *duplicateFile) closeAndReportDuplicates(urlFlags string) error {
	if d.count == 0 {
		return nil
	}
	remedy := "set TMPDIR to a writable directory, and load the file again"
	if d.err == nil {
		d.err = d.file.Close()
	}
	if d.err == nil {
		remedy = fmt.Sprintf("run `freshet load --batch %s%s %s`, which places just those", d.batch, urlFlags, provision.QuoteShellArgument(d.file.Name()))
	}
	return errors.Join(fmt.Errorf("orders without an orderId that equal ones which were loaded before, perhaps from another file, were not placed: %d, the first at %s.\n"+
		"If they are other orders, %s.\nIf they are the same orders, nothing is missing; --skip-duplicates states that", d.count, d.firstPosition, remedy), d.err)
}
