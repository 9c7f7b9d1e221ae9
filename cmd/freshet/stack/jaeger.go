package stack

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
)

//go:embed jaeger.yaml
var jaegerConfig string

// The package is Jaeger 2, although its module version is v1.
const (
	jaegerPackage = "github.com/jaegertracing/jaeger/cmd/jaeger"
	jaegerVersion = "v1.75.0"
)

// jaegerProxy listens on Jaeger's published address.
const jaegerProxy Component = "jaeger-proxy"

// startJaeger starts Jaeger behind `freshet proxy`, because Jaeger does not check the Host header. A web page could
// find Jaeger's own port too, so Jaeger serves only under a random base path, which the proxy adds.
func (l *launcher) startJaeger(ctx context.Context) error {
	config := filepath.Join(runDirectory, "jaeger.yaml")
	var private portAllocator
	defer private.releaseReservations()
	address, basePath := private.reserveFreeAddress(), "/"+rand.Text()
	freshet, err := l.installFreshetBinary()
	if err := errors.Join(err, private.err, writeFile(l.stack.joinPath(config), jaegerConfig)); err != nil {
		return err
	}
	upstream := "http://" + address + basePath
	if err := l.stack.startProcess(ctx, Jaeger, processSpec{
		Command: []string{l.tools.jaeger, "--config", config},
		Env: []string{
			"OTLP_ADDRESS=" + l.addresses[jaegerOTLP], "QUERY_ADDRESS=" + address, "QUERY_BASE_PATH=" + basePath,
			"OTEL_TRACES_SAMPLER=always_off", // otherwise it exports traces of its own queries to the default collector port
		},
		Listen: address, Probe: upstream + "/api/v3/services",
	}); err != nil {
		return err
	}
	return l.stack.startProcess(ctx, jaegerProxy, processSpec{
		Command: []string{freshet, "proxy"},
		Env:     []string{"FRESHET_LISTEN=" + l.addresses[Jaeger], "FRESHET_PROXY_UPSTREAM=" + upstream},
		Listen:  l.addresses[Jaeger], Probe: l.stack.JaegerURL + "/healthz",
	})
}

// findJaeger returns the jaeger on PATH, or builds one. A replace directive in its go.mod prevents `go install`.
func findJaeger(ctx context.Context, progress io.Writer) (string, error) {
	if path, err := exec.LookPath("jaeger"); err == nil {
		return path, nil
	}
	entry, err := getUserCacheEntry("jaeger-" + jaegerVersion)
	if err != nil {
		return "", err
	}
	return filepath.Join(string(entry), "jaeger"), entry.populateDirectory(ctx, progress, "Building Jaeger, which takes minutes", func(dir string) error {
		for _, arguments := range [][]string{
			{"mod", "init", "jaeger"},
			{"get", jaegerPackage + "@" + jaegerVersion},
			{"build", "-buildvcs=false", "-o", "jaeger", jaegerPackage},
		} {
			cmd := newCommand(ctx, "go", arguments...)
			cmd.Dir, cmd.Env = dir, append(cmd.Environ(), "GOWORK=off")
			if _, err := runCommand(cmd); err != nil {
				return err
			}
		}
		return nil
	})
}
