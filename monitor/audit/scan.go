package audit

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/backlog"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/internal/writedb"
)

const (
	pageSize    = 5000
	stepTimeout = 5 * time.Second
	// After unthrottledPageCount pages, a scan of a backlog sleeps between pages.
	unthrottledPageCount = 2
	maxWatermarkAge      = 3 * time.Second
)

// page is a range of outbox rows, and their state in the read models after the rows were read.
type page struct {
	writedb.Page
	number int
	// transactions is nil for a page of public.outbox.
	transactions *writedb.TransactionScan
	// start is the read database's state before the scan read any row, and startedAt is the Now of the first page.
	start     readdb.AuditStart
	startedAt time.Time

	// results has one entry for each complete generation.
	results []generationResult
	// allServing is true if results has a serving generation of every projection.
	allServing  bool
	appliedRows []writedb.Row
	pruneNumber int64
	unreadTypes map[string]bool
}

// generationResult lists the rows of a page that one generation lacks.
type generationResult struct {
	readdb.Generation
	pruneNumber int64
	// watermarks has the watermark of each aggregate type, from before the versions were read.
	watermarks map[string]time.Time
	missing    []missingRow
	// hasPartialTransaction is true if it applied a transaction whose END marker counted too few records, as under a publication's
	// row filter. The rest would be duplicates, so only a rebuild adds them.
	hasPartialTransaction bool
}

type missingRow struct {
	*writedb.Row
	isParked bool
	// isPending is true for a transaction that has arrived whole, and waits for another.
	isPending bool
}

// scan is one pass over the outbox. It keeps no cursor for the next, because neither ids nor timestamps follow commit order.
type scan struct {
	databases Databases
	// isPruning makes it store each page's prune number in the read database.
	isPruning bool
	visit     func(context.Context, *page) error

	pageCount int
	start     readdb.AuditStart
	startedAt time.Time
}

// scanOutbox calls visit with each page of events and then, if a generation reads them, with each page of captured transactions.
func (d Databases) scanOutbox(ctx context.Context, isPruning bool, visit func(context.Context, *page) error) error {
	s := &scan{databases: d, isPruning: isPruning, visit: visit}
	var after *writedb.Row
	var unreadTypes []string // a new generation that reads one of these has missed the first page, so this scan does not measure it
	transactions := &writedb.TransactionScan{IsDone: true}
	for {
		pageStartedAt := time.Now()
		p, err := s.processPage(ctx, nil, func(ctx context.Context) (writedb.Page, error) {
			return writedb.ReadPage(ctx, d.Write, writedb.PageRequest{After: after, SkippedTypes: unreadTypes, Limit: pageSize, MayWrite: isPruning})
		})
		if err != nil {
			return err
		}
		if slices.ContainsFunc(p.results, generationResult.ReadsRows) {
			transactions.IsDone = false
		}
		if len(p.Rows) < pageSize {
			break
		}
		unreadTypes = slices.AppendSeq(unreadTypes, maps.Keys(p.unreadTypes))
		// Skip the rows that occurred since the scan started, or the scan might never end.
		if after = &p.Rows[pageSize-1]; after.OccurredAt.After(s.startedAt) && after.OccurredAt.Before(p.Now) {
			after = &writedb.Row{OccurredAt: p.Now}
		} else {
			s.yieldToProjectors(p, pageStartedAt)
		}
	}
	for !transactions.IsDone {
		pageStartedAt := time.Now()
		p, err := s.processPage(ctx, transactions, func(ctx context.Context) (writedb.Page, error) { return transactions.ReadPage(ctx, d.Write, isPruning) })
		if err != nil {
			return err
		}
		s.yieldToProjectors(p, pageStartedAt)
	}
	return nil
}

func (s *scan) processPage(ctx context.Context, transactions *writedb.TransactionScan, read func(context.Context) (writedb.Page, error)) (p *page, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	p = &page{number: s.pageCount, transactions: transactions}
	if s.pageCount++; p.number == 0 {
		if s.start, err = readdb.ReadAuditStart(ctx, s.databases.Read); err != nil {
			return nil, err
		}
	}
	if p.Page, err = read(ctx); err != nil {
		return nil, fmt.Errorf("%w: %w", errWriteDB, err)
	}
	if p.number == 0 {
		s.startedAt = p.Now
	}
	p.start, p.startedAt = s.start, s.startedAt
	if err := postgres.RunWithConnection(ctx, s.databases.Read, func(conn *pgxpool.Conn) error { return p.compareWithGenerations(ctx, conn, s.isPruning) }); err != nil {
		return nil, err
	}
	return p, s.visit(ctx, p)
}

func (s *scan) yieldToProjectors(p *page, pageStartedAt time.Time) {
	if s.isPruning && p.number >= unthrottledPageCount && p.areAllLagging() {
		time.Sleep(min(4*time.Since(pageStartedAt), 250*time.Millisecond))
	}
}

// areAllLagging reports whether every serving generation has a backlog. None can be fresh then, so the projectors take priority
// over the audit for the databases.
func (p *page) areAllLagging() bool {
	isOverdue := func(watermark time.Time) bool { return p.Now.Sub(watermark) > maxWatermarkAge }
	return !slices.ContainsFunc(p.results, func(result generationResult) bool {
		return result.State == readdb.Serving && !slices.ContainsFunc(slices.Collect(maps.Values(result.watermarks)), isOverdue)
	})
}

// compareWithGenerations uses one connection, so the prune number is stored on the same server that had the events. It lists
// the generations after the rows were read: a generation created later backfills those events from the write model.
func (p *page) compareWithGenerations(ctx context.Context, conn *pgxpool.Conn, isPruning bool) error {
	generations, err := readdb.ListGenerations(ctx, conn, "")
	if err != nil {
		return err
	}
	if err := readdb.CheckSource(generations, p.SourceID); err != nil {
		return err
	}
	isServing := map[string]bool{}
	for _, g := range generations {
		if g.State == readdb.Retired {
			continue
		}
		result := generationResult{Generation: g}
		var isComplete bool
		if result.pruneNumber, isComplete, err = readdb.ReadPruneNumber(ctx, conn, g, p.PruneNumber); err != nil {
			return err
		}
		isServing[g.Projection] = isServing[g.Projection] || isComplete && g.State == readdb.Serving
		if isComplete {
			if err := result.findMissingRows(ctx, conn, p.Rows); err != nil {
				return err
			}
			if result.hasPartialTransaction && isPruning {
				slog.Warn("a transaction was applied without some of its records, so the generation must be rebuilt", "generation", g.Schema)
				if err := readdb.MarkIncomplete(ctx, conn, g); err != nil {
					return err
				}
			}
			p.results, p.pruneNumber = append(p.results, result), max(p.pruneNumber, result.pruneNumber)
		}
	}
	p.allServing = len(isServing) > 0 && !slices.Contains(slices.Collect(maps.Values(isServing)), false)

	if p.findAppliedRows(generations); !isPruning || len(p.appliedRows) == 0 {
		return nil
	}
	p.pruneNumber = max(p.pruneNumber, p.PruneNumber) + 1
	batch := postgres.BeginBatch()
	for i, result := range p.results {
		readdb.QueueRaisePruneNumber(batch, result.Generation, p.pruneNumber)
		p.results[i].pruneNumber = p.pruneNumber
	}
	return postgres.CommitBatch(ctx, conn, batch)
}

func (result *generationResult) findMissingRows(ctx context.Context, conn *pgxpool.Conn, rows []writedb.Row) error {
	if len(rows) == 0 || rows[0].IsTransaction() && !result.ReadsRows() {
		return nil
	}
	checkpoints, err := readdb.ListCheckpoints(ctx, conn, result.Generation)
	if err != nil {
		return err
	}
	if result.watermarks = readdb.ComputeWatermarks(checkpoints); rows[0].IsTransaction() {
		return result.findMissingTransactions(ctx, conn, rows)
	}

	unapplied, err := backlog.FindUnappliedRows(ctx, conn, result.Generation, rows)
	if err != nil {
		return err
	}
	var missingIDs []event.ID
	for _, row := range unapplied {
		// A row without a version was inserted by hand. It counts as applied once a later heartbeat record has been read.
		if row.Version > 0 || !result.watermarks[row.Aggregate.Type].After(row.OccurredAt) {
			result.missing, missingIDs = append(result.missing, missingRow{Row: row}), append(missingIDs, row.ID)
		}
	}
	if len(missingIDs) == 0 {
		return nil
	}
	batch := postgres.BeginBatch()
	parked, discarded := readdb.QueueReadParkedEvents(batch, result.Generation, missingIDs)
	err = postgres.CommitBatch(ctx, conn, batch)
	result.missing = slices.DeleteFunc(result.missing, func(row missingRow) bool { return discarded[row.ID] })
	for i, row := range result.missing {
		result.missing[i].isParked = parked[row.ID]
	}
	return err
}

func (result *generationResult) findMissingTransactions(ctx context.Context, conn *pgxpool.Conn, rows []writedb.Row) error {
	ids := make([]txid.ID, len(rows))
	for i, row := range rows {
		ids[i] = row.Transaction
	}
	batch := postgres.BeginBatch()
	states := readdb.QueueReadTransactionStates(batch, result.Generation, ids)
	if err := postgres.CommitBatch(ctx, conn, batch); err != nil {
		return err
	}
	for i, state := range states {
		isPartial := state.IsApplied && state.RecordCount > 0 && state.RecordCount < rows[i].Version
		if result.hasPartialTransaction = result.hasPartialTransaction || isPartial; !state.IsApplied || isPartial {
			result.missing = append(result.missing, missingRow{Row: &rows[i], isPending: state.IsComplete})
		}
	}
	return nil
}

// findAppliedRows sets p.appliedRows and p.unreadTypes. A row whose type no complete generation reads is not applied.
func (p *page) findAppliedRows(generations []readdb.Generation) {
	missing, audited, known := map[*writedb.Row]bool{}, map[string]bool{}, map[string]bool{}
	for _, result := range p.results {
		for _, row := range result.missing {
			missing[row.Row] = true
		}
		for _, aggregateType := range result.AggregateTypes {
			audited[aggregateType] = true
		}
	}
	for _, g := range generations {
		for _, aggregateType := range g.AggregateTypes {
			known[aggregateType] = true
		}
	}
	p.unreadTypes = map[string]bool{}
	for i, row := range p.Rows {
		if !known[row.Aggregate.Type] {
			p.unreadTypes[row.Aggregate.Type] = true
		} else if audited[row.Aggregate.Type] && !missing[&p.Rows[i]] {
			p.appliedRows = append(p.appliedRows, row)
		}
	}
}
