package views

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/queryapi/internal/apidoc"
	"freshet.test/freshet/queryapi/internal/sse"
	"freshet.test/freshet/service"
	"freshet.test/freshet/service/api"
)

// DocumentTokens is [api.API.DocumentTokens] for both h and the handler behind it.
func (h *Handler) DocumentTokens(issuer string, scope func(method string) string) {
	h.hasSignIn = issuer != ""
	h.api.DocumentTokens(issuer, scope)
	if next, ok := h.next.(interface {
		DocumentTokens(string, func(string) string)
	}); ok {
		next.DocumentTokens(issuer, scope)
	}
}

// serveDocument describes the views that the caller may read. With sign-in, a request without a valid token learns of none.
func (h *Handler) serveDocument(w http.ResponseWriter, r *http.Request) {
	document := *h.api.Huma.OpenAPI()
	document.Paths, document.OnAddOperation = maps.Clone(document.Paths), nil
	if _, isKnown := service.CallerOf(r.Context()); isKnown || !h.hasSignIn {
		_, _ = h.registry.reloadCatalog(r.Context()) // during an outage, the cached views are described
		for _, v := range h.registry.latest.Load().listReadableViews(getCaller(r.Context())) {
			h.addViewOperations(&document, v)
		}
	}
	encoded, err := document.MarshalJSON()
	if err == nil && h.next != nil {
		recorder := &bodyRecorder{header: http.Header{}}
		nextRequest := r.Clone(r.Context())
		nextRequest.Header = http.Header{} // so that the body is neither compressed nor conditional
		h.next.ServeHTTP(recorder, nextRequest)
		if base := recorder.Bytes(); hasMember(base, "openapi") {
			encoded, err = mergeObjects(base, encoded, "")
		}
	}
	if err != nil {
		api.AsProblem(r.Context(), err).ServeHTTP(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/openapi+json")
	w.Header().Set("Cache-Control", "no-cache")
	_, _ = w.Write(encoded) // it fails only if the client has disconnected
}

type bodyRecorder struct {
	bytes.Buffer
	header http.Header
}

func (r *bodyRecorder) Header() http.Header { return r.header }
func (*bodyRecorder) WriteHeader(int)       {}

func hasMember(object []byte, name string) bool {
	var members map[string]jsontext.Value
	return json.Unmarshal(object, &members) == nil && members[name] != nil
}

var mergedPointers = []string{"/paths", "/components", "/components/schemas", "/components/securitySchemes"}

// mergeObjects adds the members that base lacks, and does the same within mergedPointers. pointer locates base in its document.
func mergeObjects(base, addition []byte, pointer string) (_ []byte, err error) {
	var merged, added map[string]jsontext.Value
	if err := json.Unmarshal(base, &merged); err != nil || merged == nil {
		return addition, err
	}
	if err := json.Unmarshal(addition, &added); err != nil {
		return nil, err
	}
	for name, value := range added {
		if merged[name] == nil {
			merged[name] = value
		} else if slices.Contains(mergedPointers, pointer+"/"+name) {
			if merged[name], err = mergeObjects(merged[name], value, pointer+"/"+name); err != nil {
				return nil, err
			}
		}
	}
	return json.Marshal(merged, json.Deterministic(true))
}

func (h *Handler) addViewOperations(document *huma.OpenAPI, v *view) {
	list, text := document.Paths[rootPath].Get, &huma.Schema{Type: huma.TypeString}
	addOperation := func(verb, suffix, summary string, content map[string]*huma.MediaType, parameters ...*huma.Param) {
		op := &huma.Operation{
			OperationID: verb + "." + v.Projection + "." + url.PathEscape(v.Name), Method: http.MethodGet, DefaultStatus: http.StatusOK,
			Path: rootPath + "/" + v.Projection + "/" + url.PathEscape(v.Name) + suffix, Summary: summary, Tags: []string{v.Projection},
			Parameters: append(v.listParameters(), parameters...), Responses: maps.Clone(list.Responses), Security: list.Security,
		}
		if op.Responses["200"] = (&huma.Response{Description: summary, Content: content}); v.HasPolicy && h.hasSignIn {
			op.Security = []map[string][]string{{"bearer": {}}}
		}
		apidoc.DocumentFreshness(document, op)
		document.AddOperation(op)
	}
	addOperation("list", "", "A page of "+v.Name+", or all matching rows as CSV",
		map[string]*huma.MediaType{jsonType: {Schema: v.buildPageSchema()}, csvType: {Schema: text}},
		&huma.Param{Name: cursorParameter, In: "query", Schema: text, Description: "The nextCursor of the page before."})
	addOperation("watch", "/watch", "The first page of "+v.Name+" as server-sent events, at once and whenever it changes",
		map[string]*huma.MediaType{sse.MediaType: {Schema: text}})
}

func (v *view) listParameters() []*huma.Param {
	text := &huma.Schema{Type: huma.TypeString}
	filters := &huma.Schema{Type: huma.TypeArray, Items: &huma.Schema{Type: huma.TypeString, Pattern: `^(not\.)?(n?eq|[gl]te?|i?like|in|is)\.`}}
	parameters := []*huma.Param{
		{Name: selectParameter, In: "query", Schema: text, Description: "Columns, separated by commas. All by default."},
		{Name: orderParameter, In: "query", Schema: text, Description: "COLUMN[.asc|.desc][.nullsfirst|.nullslast], separated by commas."},
		{Name: limitParameter, In: "query", Schema: &huma.Schema{Type: huma.TypeInteger, Minimum: new(1.0), Maximum: new(float64(maxLimit))},
			Description: "50 by default, except for CSV."},
	}
	for _, c := range v.Columns {
		parameters = append(parameters, &huma.Param{
			Name: formatFilterName(c.Name), In: "query", Explode: new(true), Schema: filters, Description: "[not.]OPERATOR.VALUE, on a column of type " + c.Type + ".",
		})
	}
	return parameters
}

func (v *view) buildPageSchema() *huma.Schema {
	row := &huma.Schema{Type: huma.TypeObject, Properties: map[string]*huma.Schema{}}
	for _, c := range v.Columns {
		row.Properties[c.Name] = c.buildSchema()
	}
	return &huma.Schema{Type: huma.TypeObject, Required: []string{"items", "nextCursor"}, Properties: map[string]*huma.Schema{
		"items":      {Type: huma.TypeArray, Items: row},
		"nextCursor": {Type: huma.TypeString, Nullable: true, Description: "Null on the last page."},
	}}
}

// buildSchema describes the result of to_json.
func (c column) buildSchema() *huma.Schema {
	schema := &huma.Schema{Type: huma.TypeString, Nullable: true, Description: c.Type}
	switch c.BaseType {
	case "int2", "int4":
		schema.Type, schema.Format = huma.TypeInteger, "int32"
	case "int8":
		schema.Type, schema.Format = huma.TypeInteger, "int64"
	case "numeric", "float4", "float8":
		schema.Type = huma.TypeNumber
	case "bool":
		schema.Type = huma.TypeBoolean
	case "date", "uuid":
		schema.Format = c.BaseType
	case "timestamptz":
		schema.Format = "date-time"
	case "json", "jsonb":
		schema.Type, schema.Nullable = "", false
	}
	switch c.Category {
	case arrayCategory:
		schema.Type, schema.Items = huma.TypeArray, &huma.Schema{}
	case compositeCategory:
		schema.Type = huma.TypeObject
	}
	return schema
}
