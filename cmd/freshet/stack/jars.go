package stack

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"freshet.test/freshet/connect"
)

// The subdirectories of the jar cache.
const (
	kafkaJars  = "kafka"
	pluginJars = "plugins"
	guardClass = "guard"
)

// getJarCache returns an entry named by the hash of its sources, so that different versions coexist.
func getJarCache() (cacheEntry, error) {
	sum := sha256.Sum256([]byte(connect.POM + connect.GuardSource))
	return getUserCacheEntry(fmt.Sprintf("jars-%x", sum[:6]))
}

func fetchJars(ctx context.Context, progress io.Writer, jars cacheEntry, maven, java string) error {
	return jars.populateDirectory(ctx, progress, "Fetching Kafka and Debezium (75 MB)", func(dir string) error {
		for profile, directory := range map[string]string{"kafka": kafkaJars, "debezium": filepath.Join(pluginJars, "debezium")} {
			err := runMaven(ctx, maven, java, dir, "--activate-profiles", profile, "dependency:copy-dependencies", "-DoutputDirectory="+directory)
			if err != nil {
				return err
			}
		}
		return compileGuard(ctx, java, dir)
	})
}

// compileGuard invokes the compiler's main class, which the distributions' Java runtimes include although they lack javac.
func compileGuard(ctx context.Context, java, dir string) error {
	const source = "NoWebPages.java"
	if err := os.WriteFile(filepath.Join(dir, source), []byte(connect.GuardSource), 0o644); err != nil {
		return err
	}
	cmd := newCommand(ctx, java, "-cp", filepath.Join(kafkaJars, "*"), "com.sun.tools.javac.Main", "-proc:none", "-source", strconv.Itoa(minJava), "-target", strconv.Itoa(minJava), "-d", guardClass, source)
	cmd.Dir = dir
	_, err := runCommand(cmd)
	return err
}

// runMaven writes [connect.POM] to dir and runs Maven there.
func runMaven(ctx context.Context, maven, java, dir string, arguments ...string) error {
	if err := os.WriteFile(filepath.Join(dir, "pom.xml"), []byte(connect.POM), 0o644); err != nil {
		return err
	}
	cmd := newCommand(ctx, maven, append([]string{"--batch-mode", "--quiet", "--strict-checksums"}, arguments...)...)
	cmd.Dir, cmd.Env = dir, append(cmd.Environ(), "JAVA_HOME="+readJavaProperty(ctx, java, "java.home"))
	_, err := runCommand(cmd)
	return err
}
