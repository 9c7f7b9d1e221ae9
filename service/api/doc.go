// Package api sets up an Echo server the way both of Freshet's APIs use it: operations declared with huma and
// published at /openapi.json, every error a [problem.Problem], and every request traced and measured.
//
// [New] returns an [http.Handler], and [Register] adds an operation to it: a function from an input struct, whose tags
// declare each value's source and constraints, to an output struct. Unknown fields and parameters are rejected.
//
// A handler returns a [problem.Problem] for an error that the client should see. Any other error is logged, and the
// client learns only whether to retry. Add middleware to the API's Echo field.
//
// Huma parses a body twice, once to validate it. Where that is too expensive, take a RawBody, document it with [Body],
// and parse it with [Decode] and [Text].
package api
