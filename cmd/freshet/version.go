package main

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
)

type versionCmd struct{ outputFlags }

// Run prints the version in the build information: the commit's tag, or else a pseudo-version that ends in its hash.
func (c *versionCmd) Run() error {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return errors.New("this program was built without Go modules, and has no version")
	}
	versionInfo := struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{build.Main.Version, build.GoVersion, runtime.GOOS + "/" + runtime.GOARCH}
	return c.printResult(versionInfo, func() { fmt.Println("freshet", versionInfo.Version, versionInfo.Go, versionInfo.Platform) })
}
