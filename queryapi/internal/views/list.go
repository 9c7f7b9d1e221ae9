package views

import "context"

// SQLProjectionList is the body of GET /v1/views.
type SQLProjectionList struct {
	Projections []SQLProjection `json:"projections" nullable:"false"`
}

// SQLProjection is a projection with the views that the caller may read.
type SQLProjection struct {
	Name  string    `json:"name"`
	Views []SQLView `json:"views" nullable:"false"`
}

// SQLView describes a view.
type SQLView struct {
	Name         string      `json:"name"`
	Materialized bool        `json:"materialized" doc:"False for a view that is evaluated when it is read."`
	HasPolicy    bool        `json:"hasPolicy" doc:"True if any valid bearer token may read the rows that its policies allow."`
	Columns      []SQLColumn `json:"columns" nullable:"false"`
}

// SQLColumn describes a column.
type SQLColumn struct {
	Name string `json:"name"`
	Type string `json:"type" doc:"As PostgreSQL writes it."`
}

type listOutput struct {
	CacheControl string `header:"Cache-Control"`
	Body         SQLProjectionList
}

func (h *Handler) listProjections(ctx context.Context, _ *struct{}) (*listOutput, error) {
	current, err := h.registry.reloadCatalog(ctx)
	if err != nil {
		return nil, err
	}
	var projections []SQLProjection
	for _, v := range current.listReadableViews(getCaller(ctx)) {
		if len(projections) == 0 || projections[len(projections)-1].Name != v.Projection {
			projections = append(projections, SQLProjection{Name: v.Projection})
		}
		described := SQLView{Name: v.Name, Materialized: v.IsMaterialized, HasPolicy: v.HasPolicy}
		for _, c := range v.Columns {
			described.Columns = append(described.Columns, SQLColumn{c.Name, c.Type})
		}
		last := &projections[len(projections)-1]
		last.Views = append(last.Views, described)
	}
	return &listOutput{"no-cache", SQLProjectionList{projections}}, nil
}

func (c *catalog) listReadableViews(sender caller) (views []*view) {
	for _, v := range c.views {
		if sender.mayRead(v) {
			views = append(views, v)
		}
	}
	return views
}
