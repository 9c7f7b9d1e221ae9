// Package problem writes HTTP errors as RFC 9457 problems, with a type for each cause.
//
// Declare a [Kind] for each cause that clients may need to distinguish, or use a common one such as [Invalid].
// [Kind.New] creates a [Problem] of that kind, and [Kind.At] one that names the invalid field. A problem is both an
// error, for the handlers of package api to return, and an [http.Handler], for any other code. A 503 carries
// Retry-After.
package problem
