package monitor

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/monitor/audit"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

type output[T any] struct{ Body T }

// StaleList has the oldest stale objects.
type StaleList struct {
	Total *int64              `json:"total"`
	AsOf  *time.Time          `json:"asOf" doc:"The time as of which total holds."`
	Items []audit.StaleObject `json:"items" nullable:"false" doc:"The oldest 100."`
}

type explainInput struct {
	Type string `path:"type"`
	ID   string `path:"id"`
}

// NewAPI returns the HTTP API for the status, the stale objects and the explanations.
func (w *Watcher) NewAPI() *api.API {
	a := api.New("Freshet monitor")
	newOperation := func(id, path, summary string) huma.Operation {
		return huma.Operation{OperationID: id, Method: http.MethodGet, Path: path, Summary: summary}
	}
	api.Register(a, newOperation("status", "/v1/status", "The freshness and consistency of the read models"), func(context.Context, *struct{}) (*output[Status], error) {
		return &output[Status]{w.GetStatus()}, nil
	})
	api.Register(a, newOperation("stale", "/v1/stale", "The oldest stale objects"), func(context.Context, *struct{}) (*output[StaleList], error) {
		s := w.GetStatus()
		return &output[StaleList]{StaleList{s.StaleObjects, s.StaleObjectsAsOf, s.Oldest}}, nil
	})
	api.Register(a, newOperation("explain", "/v1/explain/{type}/{id}", "Where one object's change is"), func(ctx context.Context, in *explainInput) (*output[Explanation], error) {
		if err := event.ValidateAggregateID(in.ID); err != nil {
			return nil, problem.Invalid.At("id", "is not valid: %v", err)
		}
		e, err := w.ExplainAggregate(ctx, event.Aggregate{Type: in.Type, ID: in.ID})
		if errors.Is(err, ErrUnknownType) {
			return nil, problem.Invalid.At("type", "is not valid: %v", err)
		} else if errors.Is(err, errInvalidTransactionID) {
			return nil, problem.Invalid.At("id", "is not valid: %v", err)
		}
		return &output[Explanation]{e}, err
	})
	return a
}
