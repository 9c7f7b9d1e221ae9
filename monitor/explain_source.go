package monitor

import (
	"context"
	"encoding/csv"
	"fmt"
	"maps"
	"slices"
	"strings"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/sqlprogram"
)

// mirroredSource is a source of a serving generation.
type mirroredSource struct {
	generation observedGeneration
	definition capture.Definition
	index      int
}

func (m mirroredSource) getSource() sqlprogram.Source { return m.definition.Program.Sources[m.index] }

func (m mirroredSource) formatName() string { return m.getSource().Schema + "." + m.getSource().Table }

// ExplainObject polls every stage, and then locates a pending change. name is an aggregate type or else a source table, with or
// without its schema, whose key is the value of its primary key, or a line of CSV if that has several columns. Explaining a row
// needs SELECT on the table and its mirrors, which the monitor's role lacks.
func (p *Pipeline) ExplainObject(ctx context.Context, name, key string) (Explanation, error) {
	o := p.pollWithBaseline(ctx)
	return p.buildObjectExplanation(ctx, event.Aggregate{Type: name, ID: key}, o, o.buildStatus(DefaultStaleAfter))
}

func (p *Pipeline) buildObjectExplanation(ctx context.Context, a event.Aggregate, o observation, s Status) (Explanation, error) {
	name, key := a.Type, a.ID
	if slices.Contains(o.listAggregateTypes(), name) || len(o.write.definitions) == 0 {
		return p.buildExplanation(ctx, a, o, s)
	}
	x := &explainer{pipeline: p, aggregate: a, status: s, mostSevere: Explanation{Type: name, ID: key}}
	sources, err := p.listMirroredSources(ctx, o)
	if err != nil || len(sources) == 0 {
		return x.attachDelayReason(x.mostSevere, Unknown, "No SQL projection can be queried."), err
	}
	if sources, err = selectSources(sources, name, o.listAggregateTypes()); err != nil {
		return Explanation{}, err
	}
	base := x.mostSevere
	for _, source := range sources {
		values, err := parseKey(source, key)
		if err != nil {
			return Explanation{}, err
		}
		base.Type = source.formatName()
		e, err := x.explainRow(ctx, base, source, values)
		if err != nil {
			return Explanation{}, err
		}
		x.addExplanation(e)
	}
	return x.getResult(), nil
}

func (p *Pipeline) listMirroredSources(ctx context.Context, o observation) (sources []mirroredSource, _ error) {
	for _, g := range o.read.listServingGenerations() {
		if !g.ReadsRows() || !g.HasEngineTables || o.write.findDefinition(g.Generation) == nil {
			continue
		}
		definition, err := capture.ReadDefinition(ctx, p.Write, g.Projection, g.Version)
		if err != nil {
			return nil, err
		}
		for i := range definition.Program.Sources {
			sources = append(sources, mirroredSource{g, definition, i})
		}
	}
	return sources, nil
}

// selectSources returns the sources with a primary key that are the table name. It ignores double quotes in name.
func selectSources(sources []mirroredSource, name string, aggregateTypes []string) ([]mirroredSource, error) {
	listTables := func(sources []mirroredSource) []string {
		tables := map[string]bool{}
		for _, m := range sources {
			tables[m.formatName()] = true
		}
		return slices.Sorted(maps.Keys(tables))
	}
	spellings := []string{name, strings.ReplaceAll(name, `"`, "")}
	selected := slices.DeleteFunc(slices.Clone(sources), func(m mirroredSource) bool {
		return !slices.Contains(spellings, m.getSource().Table) && !slices.Contains(spellings, m.formatName())
	})
	tables := listTables(selected)
	switch selected = slices.DeleteFunc(selected, func(m mirroredSource) bool { return len(m.getSource().PrimaryKey) == 0 }); {
	case len(tables) == 0:
		return nil, fmt.Errorf("%q is neither an aggregate type nor a table that a serving projection reads; the types are: %s; the tables are: %s",
			name, strings.Join(aggregateTypes, ", "), strings.Join(listTables(sources), ", "))
	case len(tables) > 1:
		return nil, fmt.Errorf("table %q is ambiguous; name one of: %s", name, strings.Join(tables, ", "))
	case len(selected) == 0:
		return nil, fmt.Errorf("table %s has no primary key that identifies its rows at all times; `freshet verify` compares the whole table", tables[0])
	default:
		return selected, nil
	}
}

// parseKey returns the text of each of the primary key's values.
func parseKey(m mirroredSource, key string) ([]string, error) {
	columns := m.getSource().PrimaryKey
	if len(columns) == 1 {
		return []string{key}, nil
	}
	lines, err := csv.NewReader(strings.NewReader(key)).ReadAll()
	if err != nil || len(lines) != 1 || len(lines[0]) != len(columns) {
		return nil, fmt.Errorf("the key of %s must be %d values in CSV form (%s), not %q", m.formatName(), len(columns), strings.Join(columns, ","), key)
	}
	return lines[0], nil
}
