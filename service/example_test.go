package service_test

import (
	"context"
	"fmt"
	"net/http"

	"freshet.test/freshet/service"
)

type greeter struct {
	service.Settings
	Greeting string `env:"GREETING" default:"Hello"`
}

func (g *greeter) Run(ctx context.Context) error {
	greet := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, g.Greeting) })
	return g.Serve(ctx, greet, func(context.Context) error { return nil })
}

func ExampleMain() {
	service.Main(service.Info{Name: "greeter", Listen: "127.0.0.1:8090"}, &greeter{})
}

func ExampleKafkaSettings() {
	fmt.Println(service.KafkaSettings([]string{"FRESHET_KAFKA_BOOTSTRAP_SERVERS=kafka.example:9093", "FRESHET_KAFKA_SECURITY_PROTOCOL=SASL_SSL", "TZ=UTC"}))
	// Output: map[bootstrap.servers:kafka.example:9093 security.protocol:SASL_SSL]
}
