// Package fold is the model for Go projections. It folds each aggregate's events into a state, and writes the
// difference between the rows and sums that the state contributed before and after.
package fold

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/internal/model"
)

// Projection is a valid [Spec].
type Projection struct {
	definition model.Definition
	sources    map[string]*Source
	// contributors has the first contributor to each of definition.TableNames, in the order of declaration.
	contributors []Contributor
}

// NewProjection reports all of spec's errors at once.
func NewProjection(spec Spec) (*Projection, error) {
	p := &Projection{definition: model.Definition{Name: spec.Name, Version: spec.Version, Schema: spec.Schema}, sources: map[string]*Source{}}
	validationErrors := []error{event.ValidateName("its name", spec.Name)}
	addError := func(format string, args ...any) {
		validationErrors = append(validationErrors, fmt.Errorf(format, args...))
	}
	if spec.Name == "freshet" || spec.Name == "public" || strings.HasPrefix(spec.Name, "pg_") {
		addError("its name is that of a reserved schema")
	}
	if spec.Version < 1 {
		addError("its Version must be 1 or more")
	}
	if len(spec.Sources) == 0 {
		addError("it has no Aggregates")
	}

	var shapes []string
	for _, s := range spec.Sources {
		validationErrors = append(validationErrors, event.ValidateAggregateType(s.AggregateType))
		if p.sources[s.AggregateType] != nil {
			addError("the aggregate type %q is listed twice", s.AggregateType)
		}
		p.sources[s.AggregateType] = s
		if s.Restore == nil {
			addError("the aggregate type %q has no Snapshot", s.AggregateType)
		}
		for i, h := range s.Handlers {
			if s.findHandler(h.Type, h.SchemaVersion) != i {
				addError("%s has two handlers", h.Type)
			}
		}
		for _, c := range s.Contributors {
			validationErrors = append(validationErrors, p.addTable(c))
		}
		validationErrors = append(validationErrors, s.checkZeroState())
		s.mayChangeInStorage = mayChangeInStorage(s.StateType)
		shapes = append(shapes, s.AggregateType+" "+formatShape(s.StateType, nil, addError))
	}
	slices.Sort(shapes)
	// Fields ignores layout, such as the line endings that git gives the file on another system.
	sum := sha256.Sum256([]byte(strings.Join(append(strings.Fields(spec.Schema), shapes...), " ")))
	p.definition.Fingerprint, p.definition.AggregateTypes = hex.EncodeToString(sum[:16]), slices.Sorted(maps.Keys(p.sources))
	p.definition.TableNames = slices.Clip(p.definition.TableNames)
	if err := errors.Join(validationErrors...); err != nil {
		return nil, fmt.Errorf("%w: %w", model.ErrDefinition, err)
	}
	return p, nil
}

func (p *Projection) addTable(c Contributor) error {
	switch i := p.findTableIndex(c.Table); {
	case c.RowType.Kind() != reflect.Struct:
		return fmt.Errorf("a row of %s must be a struct, not %s", c.Table, c.RowType)
	case i < 0:
		p.contributors, p.definition.TableNames = append(p.contributors, c), append(p.definition.TableNames, c.Table)
	case p.contributors[i].RowType != c.RowType || p.contributors[i].Kind != c.Kind:
		return fmt.Errorf("all contributions to %s must have one type, and be either rows or sums", c.Table)
	}
	return nil
}

func (p *Projection) findTableIndex(name string) int {
	return slices.Index(p.definition.TableNames, name)
}

// GetDefinition implements [model.Projection].
func (p *Projection) GetDefinition() model.Definition { return p.definition }

// CheckWriteModel implements [model.Projection].
func (p *Projection) CheckWriteModel(ctx context.Context, writeDB *pgxpool.Pool) error {
	_, err := p.OpenSources(ctx, writeDB)
	return err
}

// ValidateEvent implements [model.EventProjection].
func (p *Projection) ValidateEvent(aggregateType string, e *event.Envelope) error {
	s := p.sources[aggregateType]
	if err := s.checkID(e.AggregateID); err != nil || s.selectHandler(e) != nil {
		return err
	}
	return fmt.Errorf("the projection has no handler for %.200q in schema version %d", e.Type, e.SchemaVersion)
}
