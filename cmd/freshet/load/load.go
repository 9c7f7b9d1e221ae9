// Package load sends files of orders, or generated ones, to the command API, idempotently.
package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"hash/maphash"
	"iter"
	"time"
)

// maxPendingLines bounds how far sending may advance beyond the oldest line without a response.
const maxPendingLines = 4096

// Options configures [SendLines].
type Options struct {
	CommandURL string
	// QueryURL, if set, is used to compare a line with the stored order of the same id when no idempotency key matches.
	QueryURL string
	// BearerToken, if set, is sent to both APIs.
	BearerToken string
	// Batch distinguishes this file's lines without an id from identical lines of other batches.
	Batch string
	// Path is the file's absolute path, or empty if the lines come from no regular file.
	Path        string
	Concurrency int
	// RetryFor bounds the retries of one line during an outage.
	RetryFor time.Duration
	// Report is called for every line, in file order.
	Report func(Result)
}

// Outcome classifies the result of sending a line.
type Outcome int

// The outcomes of a line.
const (
	Placed Outcome = iota + 1
	AlreadyPlaced
	Rejected
	// Ambiguous is a line without an id that equals a stored order, which this file is not known to have placed: that
	// order came from another file, or its idempotency key has expired. Summary.AlreadyPlaced counts it.
	Ambiguous
	// Unattributed is like Ambiguous, but the stored order's idempotency key is unexpired and names no file.
	Unattributed
)

// Result is the outcome of one line.
type Result struct {
	Line    Line // with its Text only if the outcome is Ambiguous or Unattributed
	Outcome Outcome
	Reason  string // set if the outcome is Rejected
	// ByContent is true if the line has no id, so only its content identifies it.
	ByContent bool
	// SourceID identifies the file, also after lines were appended.
	SourceID string
}

// Summary counts lines by their outcome.
type Summary struct {
	Placed        int `json:"placed"`
	AlreadyPlaced int `json:"alreadyThere"`
	Rejected      int `json:"refused"`
}

// pendingLine is a line that is being sent. result and err are valid once done is closed.
type pendingLine struct {
	done   chan struct{}
	result Result
	err    error
}

// SendLines sends lines until they end or the command API fails. After an error, lines past those counted may have been
// placed too.
func SendLines(ctx context.Context, lines iter.Seq2[Line, error], options Options) (Summary, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := newClient(options)
	defer c.http.CloseIdleConnections()
	pendingLines := make(chan *pendingLine, maxPendingLines)
	var readErr error
	go func() { // not awaited, since it may be blocked reading a terminal
		defer close(pendingLines)
		readErr = c.dispatchLines(ctx, lines, pendingLines)
	}()

	var summary Summary
	for {
		var pending *pendingLine
		select {
		case <-ctx.Done():
			return summary, ctx.Err()
		case pending = <-pendingLines:
		}
		if pending == nil {
			return summary, readErr
		}
		if <-pending.done; pending.err != nil {
			return summary, fmt.Errorf("stopped at %s: %w; it is safe to load the same orders again", pending.result.Line.FormatPosition(), pending.err)
		}
		switch pending.result.Outcome {
		case Placed:
			summary.Placed++
		case AlreadyPlaced, Ambiguous, Unattributed:
			summary.AlreadyPlaced++
		case Rejected:
			summary.Rejected++
		}
		options.Report(pending.result)
	}
}

// dispatchLines queues each line on pendingLines in file order, and sends up to Options.Concurrency of them concurrently.
func (c *client) dispatchLines(ctx context.Context, lines iter.Seq2[Line, error], pendingLines chan<- *pendingLine) error {
	occurrences, semaphore := occurrenceCounter{}, make(chan struct{}, c.options.Concurrency)
	// A line waits for the latest one whose id has the same hash, so that the earlier of two with one id wins.
	latest, seed := make([]*pendingLine, maxPendingLines), maphash.MakeSeed()
	var sourceID string
	for line, err := range lines {
		if err != nil {
			return err
		}
		pending := &pendingLine{done: make(chan struct{}), result: Result{Line: Line{Number: line.Number, Element: line.Element}}}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case pendingLines <- pending:
		}
		r, rejection := occurrences.buildRequest(line, c.options.Batch)
		if rejection != nil {
			pending.result.Outcome, pending.result.Reason = Rejected, rejection.Error()
			close(pending.done)
			continue
		}
		if sourceID == "" {
			sourceID = deriveSourceID(c.options.Path, r.id)
		}
		if r.isDerived && c.options.Batch == "" {
			r.sourceID = sourceID
		}
		bucket := maphash.String(seed, r.id) % maxPendingLines
		earlier := latest[bucket]
		latest[bucket] = pending
		semaphore <- struct{}{}
		go func() {
			defer func() { close(pending.done); <-semaphore }()
			if earlier != nil {
				<-earlier.done
				pending.err = earlier.err
			}
			if pending.err == nil {
				pending.result.ByContent = r.isDerived
				pending.result.Outcome, pending.result.Reason, pending.err = c.placeOrder(ctx, r)
			}
			if pending.result.Outcome == Ambiguous || pending.result.Outcome == Unattributed {
				pending.result.Line, pending.result.SourceID = line, r.sourceID
			}
		}()
	}
	return nil
}

// deriveSourceID includes the id of the first order, which distinguishes a replaced file from one that was appended to.
// Input without a path gets a random id, so it never matches earlier input.
func deriveSourceID(path, firstOrderID string) string {
	return fmt.Sprintf("file-%.8x", sha256.Sum256([]byte(cmp.Or(path, rand.Text())+"\x00"+firstOrderID)))
}
