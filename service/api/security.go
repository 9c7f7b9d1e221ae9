package api

import (
	"strings"

	"github.com/danielgtaylor/huma/v2"
)

// DocumentTokens adds the authentication scheme to the OpenAPI document. The package service calls it before it serves.
// Without an issuer, the token is optional.
func (a *API) DocumentTokens(issuer string, scope func(method string) string) {
	scheme := &huma.SecurityScheme{
		Type: "http", Scheme: "bearer", BearerFormat: "JWT",
		Description: "An access token from the OIDC issuer, where the service has one. This one has none, and checks no token.",
	}
	if issuer != "" {
		scheme = &huma.SecurityScheme{
			Type: "openIdConnect", OpenIDConnectURL: strings.TrimSuffix(issuer, "/") + "/.well-known/openid-configuration",
			Description: "A JWT access token, sent as Authorization: Bearer TOKEN.",
		}
	}
	document := a.Huma.OpenAPI()
	document.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"bearer": scheme}
	for _, path := range document.Paths {
		for _, op := range []*huma.Operation{path.Get, path.Head, path.Post, path.Put, path.Patch, path.Delete} {
			if op == nil {
				continue
			}
			if op.Security = []map[string][]string{{"bearer": {scope(op.Method)}}}; issuer == "" {
				op.Security = append(op.Security, map[string][]string{})
			}
		}
	}
}
