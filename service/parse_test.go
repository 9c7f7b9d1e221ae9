package service

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"freshet.test/freshet/connect/event"
)

type testCommand struct {
	Settings
	ReadDB  Database         `env:"FRESHET_READ_DB" required:""`
	WriteDB Database         `env:"FRESHET_WRITE_DB" required:""`
	Name    event.Deployment `env:"FRESHET_NAME"`
}

func TestParseReportsEveryInvalidSetting(t *testing.T) {
	const databases = "FRESHET_READ_DB=host=read FRESHET_WRITE_DB=host=write "
	const oidc = "FRESHET_OIDC_ISSUER=https://login.example FRESHET_OIDC_AUDIENCE=orders "
	for _, c := range []struct{ env, args, invalidNames string }{
		{env: databases},
		{env: databases + "FRESHET_LISTEN=[::1]:0 FRESHET_CORS_ORIGINS=https://Shop.example/,http://localhost:5173"},
		{env: databases + "FRESHET_LISTEN=:8080 FRESHET_AUTH=none"},
		{env: databases + "FRESHET_AUTH=none FRESHET_ALLOWED_HOSTS=commandsvc,Shop.example"},
		{env: databases + "FRESHET_ALLOWED_HOSTS=shop.example:8080", invalidNames: "FRESHET_ALLOWED_HOSTS"},
		{env: databases + oidc + "FRESHET_LISTEN=:8080"},
		{env: "FRESHET_LISTEN=:8080", args: "--read-db host=read --write-db host=write --listen localhost:8080"},
		{env: databases + "FRESHET_LISTEN=:8080", invalidNames: "FRESHET_LISTEN"},
		{env: databases, args: "--listen 0.0.0.0:8080", invalidNames: "FRESHET_LISTEN"},
		{env: databases + "FRESHET_LISTEN=localhost", invalidNames: "FRESHET_LISTEN"},
		{env: databases + oidc + "FRESHET_AUTH=none", invalidNames: "FRESHET_AUTH=none"},
		{env: databases + "FRESHET_OIDC_AUDIENCE=orders", invalidNames: "FRESHET_OIDC_ISSUER"},
		{env: databases + "FRESHET_OIDC_ISSUER=http://login.example", invalidNames: "FRESHET_OIDC_ISSUER FRESHET_OIDC_AUDIENCE"},
		{env: databases + "FRESHET_CORS_ORIGINS=*", invalidNames: "FRESHET_CORS_ORIGINS"},
		{env: databases + "FRESHET_CORS_ORIGINS=https://*.shop.example", invalidNames: "FRESHET_CORS_ORIGINS"},
		{env: databases + "FRESHET_CORS_ORIGINS=shop.example", invalidNames: "FRESHET_CORS_ORIGINS"},
		{env: databases + "FRESHET_CORS_ORIGINS=https://shop.example/cart", invalidNames: "FRESHET_CORS_ORIGINS"},
		{env: "FRESHET_READ_DB=", invalidNames: "FRESHET_READ_DB FRESHET_WRITE_DB"},
		{
			env: "FRESHET_AUTH=hunter2 FRESHET_MAX_CONNECTIONS=hunter2 FRESHET_READ_DB=postgres://me:hunter2@db.example:port FRESHET_NAME=Shop " +
				"FRESHET_LISTEN=hunter2 FRESHET_OIDC_ISSUER=https://me:hunter2@login.example FRESHET_CORS_ORIGINS=https://me:hunter2@shop.example " +
				"FRESHET_LOG_LEVEL=hunter2 OTEL_RESOURCE_ATTRIBUTES=hunter2",
			invalidNames: "FRESHET_AUTH FRESHET_MAX_CONNECTIONS FRESHET_READ_DB FRESHET_WRITE_DB FRESHET_NAME FRESHET_LISTEN FRESHET_OIDC_ISSUER " +
				"FRESHET_OIDC_AUDIENCE FRESHET_CORS_ORIGINS FRESHET_LOG_LEVEL OTEL_RESOURCE_ATTRIBUTES",
		},
	} {
		t.Run("", func(t *testing.T) {
			for variable := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			var report string
			if _, err := parseArgs(kong.Must(&testCommand{}, kong.Vars{"listen": "127.0.0.1:8080"}), strings.Fields(c.args)); err != nil {
				report = err.Error()
			}
			var names []string
			for line := range strings.Lines(report) {
				names = append(names, strings.Fields(line)[0])
			}
			if strings.Join(names, " ") != c.invalidNames || strings.Contains(report, "hunter2") {
				t.Errorf("%s %s: expected errors for %q and no password, actual:\n%s", c.env, c.args, c.invalidNames, report)
			}
		})
	}
}
