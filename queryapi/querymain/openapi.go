package querymain

import (
	"freshet.test/freshet/queryapi/internal/apidoc"
	"freshet.test/freshet/service/api"
)

// DocumentFreshness adds the parameters and headers of [fresh.Guard.Middleware] to the OpenAPI description of each
// operation that is registered after it.
func DocumentFreshness(a *api.API) {
	a.Huma.OpenAPI().OnAddOperation = append(a.Huma.OpenAPI().OnAddOperation, apidoc.DocumentFreshness)
}
