// Package service provides what all of Freshet's processes share: settings from the environment, JSON logs with trace
// ids, OpenTelemetry, health endpoints and graceful shutdown.
//
// A main function passes [Main] a struct whose tags declare its settings, and whose Run method does the work:
//
//	type serve struct {
//		service.Settings
//		ReadDB service.Database `env:"FRESHET_READ_DB" required:""`
//	}
//
//	func (s *serve) Run(ctx context.Context) error {
//		pool, err := s.ReadDB.Open(ctx)
//		...
//		return s.Serve(ctx, handler, pool.Ping)
//	}
//
//	func main() { service.Main(service.Info{Name: "queryapi", Listen: "127.0.0.1:8081"}, &serve{}) }
//
// [Settings.Serve] listens on loopback only, unless callers must send OIDC bearer tokens or a gateway is declared.
// [CallerOf] returns the caller that a request's token identifies, with all its claims.
//
// The three standard programs are built on this package: see [freshet.test/freshet/commandsvc/commandmain],
// [freshet.test/freshet/projector/projectormain] and [freshet.test/freshet/queryapi/querymain].
package service
