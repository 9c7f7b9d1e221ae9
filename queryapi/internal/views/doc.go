// Package views serves the views of SQL projections under /v1/views, as docs/views-api.md describes.
//
// It finds them in the read database's catalog, and needs no privilege but SELECT on them. The cached description of a view decides
// both the SQL and who may read it, so each query checks, under the view's lock, that no cutover has replaced the view.
package views
