// Package fresh makes freshness part of an HTTP API's responses.
//
// Wrap the handlers that read one projection in a [Guard]:
//
//	guard := fresh.New(readDB, "tickets")
//	go guard.Run(ctx)
//	http.Handle("GET /tickets", guard.Middleware(listTickets))
//
// With Echo, use echo.WrapMiddleware(guard.Middleware). The handlers must read through the same pool.
//
// A request may carry the consistency tokens that commands returned, as "Consistency-Token: T1, T2" or "?token=T1". It
// then reaches its handler only once the read model includes those commands. If that takes longer than its "Prefer:
// wait=SECONDS", it gets 503 and never older data. Waiting holds no database connection.
//
// The tokens of freshet.get_token() work too. A token of a read-only transaction, one of captured rows on a Go projection,
// and one of an event on a SQL projection wait for an audit round that began after the request arrived.
//
// Every response has Fresh-As-Of, a time before which all commits are included, and Held-Back while parked aggregates
// are missing from it. "Max-Staleness: SECONDS" turns an older response into a 503. These values are cached in memory,
// so they cost a request no round trip. Fresh-As-Of advances while "freshet monitor" or a projector runs the audit.
//
// A parked aggregate holds back the freshness of every response, unless [RestrictToAggregate] declares that the
// response depends only on one other aggregate.
//
// While the pool reaches more than one server, requests with a token get 503 and Fresh-As-Of is 1970. The guard never
// resets the application's pool. Create the pool with [OpenWithPool] if it should follow a failover.
package fresh
