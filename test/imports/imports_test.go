package imports_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const projectRoot = "../.."

func TestPackagesAvoidForbiddenDependencies(t *testing.T) {
	const module, cgoKafka = "freshet.test/freshet/", "confluent-kafka-go"
	const orderDomain = module + "internal/order"
	for pattern, forbidden := range map[string][]string{
		"./commandsvc/outbox":                   {orderDomain, module + "sql", module + "internal/readdb"},
		"./projector/projection/kafka":          {orderDomain, module + "service"},
		"./queryapi/fresh":                      {orderDomain},
		"./projector/projectormain":             {orderDomain, "huma", "echo", "goose"},
		"./commandsvc/commandmain":              {orderDomain, cgoKafka},
		"./queryapi/querymain":                  {orderDomain, cgoKafka},
		"./service/...":                         {orderDomain, cgoKafka},
		"./projector/projection/projectiontest": {orderDomain, "huma", "echo"},
		"./commandsvc":                          {cgoKafka, module + "internal/readdb", module + "projector"},
		"./queryapi":                            {cgoKafka, module + "internal/writedb", module + "commandsvc"},
	} {
		for _, dependency := range listDependencies(t, "{{.ImportPath}}", pattern) {
			for _, fragment := range forbidden {
				if strings.Contains(dependency, fragment) {
					t.Errorf("%s depends on %s", pattern, dependency)
				}
			}
		}
	}
}

// Imports run one way, so each layer of the engine can be read and tested without those above it.
func TestEngineImportsRunInOneDirection(t *testing.T) {
	const engine = "freshet.test/freshet/projector/internal/"
	for name, allowed := range map[string][]string{
		"model":       {},
		"fold":        {"model", "fold/table"},
		"sqlview/...": {"model", "sqlview"},
		"plan":        {"model"},
		"apply":       {"model", "plan"},
		"job":         {"model", "plan", "apply"},
		"verify":      {"model", "plan", "apply", "job"},
		"build":       {"model", "plan", "apply", "job", "verify"},
		"runner":      {"model", "plan", "apply", "job", "verify", "build"},
	} {
		for _, dependency := range listDependencies(t, "{{.ImportPath}}", engine+name) {
			if other, isEngine := strings.CutPrefix(dependency, engine); isEngine && other != name && !slices.Contains(allowed, other) {
				t.Errorf("%s depends on %s", name, other)
			}
		}
	}
}

func TestSharedPackagesDependOnNoProgram(t *testing.T) {
	for _, dependency := range listDependencies(t, "{{.ImportPath}}", "./internal/...") {
		for _, program := range []string{"commandsvc", "projector", "queryapi", "monitor", "cmd", "test"} {
			if strings.HasPrefix(dependency, "freshet.test/freshet/"+program) {
				t.Errorf("a package in internal depends on %s", dependency)
			}
		}
	}
}

// A team links these packages into its own services, so a module joins one of the lists only by decision.
func TestPublicPackagesNeedOnlyTheseModules(t *testing.T) {
	const pool = "github.com/jackc/pgx/v5/pgxpool"
	const otelAPI, backoff = "go.opentelemetry.io/otel", "github.com/cenkalti/backoff/v7"
	for pattern, needed := range map[string][]string{
		"./connect/event":              {"errors"},
		"./commandsvc/outbox":          {pool, otelAPI + "/trace"},
		"./projector/projection":       {pool, otelAPI, backoff},
		"./projector/projection/kafka": {pool, otelAPI, backoff, "github.com/confluentinc/confluent-kafka-go/v2/kafka"},
		"./queryapi/fresh":             {pool, "github.com/jackc/pgxlisten"},
	} {
		allowed := append(listDependencies(t, "{{.Module.Path}}", needed...), "freshet.test/freshet")
		for _, module := range listDependencies(t, "{{.Module.Path}}", pattern) {
			if !slices.Contains(allowed, module) {
				t.Errorf("%s depends on %s", pattern, module)
			}
		}
	}
}

// listDependencies lists a field of each package that the patterns depend on, outside the standard library.
func listDependencies(t *testing.T, field string, patterns ...string) []string {
	list := exec.Command("go", append([]string{"list", "-deps", "-f", "{{if not .Standard}}" + field + "{{end}}"}, patterns...)...)
	list.Dir, list.Stderr = projectRoot, os.Stderr
	listed, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(listed))))
}

func TestOnlyTheCLILinksTheSQLParser(t *testing.T) {
	importers := listDependencies(t, `{{$path := .ImportPath}}{{range .Deps}}{{if eq . "github.com/pganalyze/pg_query_go/v6"}}{{$path}}{{end}}{{end}}`, "./...")
	if !slices.Contains(importers, "freshet.test/freshet/cmd/freshet/sqlcompiler") {
		t.Errorf("sqlcompiler is not among the packages that depend on pg_query: %q", importers)
	}
	for _, importer := range importers {
		if !strings.HasPrefix(importer, "freshet.test/freshet/cmd/freshet") {
			t.Errorf("%s depends on pg_query", importer)
		}
	}
}

func TestAPIsNeedNoCgo(t *testing.T) {
	if packages := listDependencies(t, "{{if .CgoFiles}}{{.ImportPath}}{{end}}", "./commandsvc", "./queryapi", "./internal/sqlprogram"); len(packages) > 0 {
		t.Errorf("these dependencies use cgo: %q", packages)
	}
}
