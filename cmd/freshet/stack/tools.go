package stack

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	minPostgres = 15
	minJava     = 25
)

// tools holds the paths of the programs and jars that run the servers.
type tools struct{ postgres, java, jars, jaeger string }

// program is an external program that the stack requires.
type program struct {
	title            string
	binary           string
	candidates       []string                                    // paths, or names on PATH, in order of preference
	isUsable         func(ctx context.Context, path string) bool // nil accepts any candidate
	conda, apt, brew string                                      // package names
	path             *string                                     // receives the path that was found
}

// findTools finds, installs or downloads the tools that components require.
func findTools(ctx context.Context, progress io.Writer, components []Component) (tools, error) {
	var (
		found    tools
		maven    string
		programs []program
	)
	if slices.ContainsFunc(components, Component.isDatabase) {
		if dir := os.Getenv("FRESHET_PG_BIN"); dir == "" {
			programs = append(programs, describePostgres(&found.postgres))
		} else if found.postgres, _ = filepath.Abs(filepath.Join(dir, "postgres")); readPostgresVersion(ctx, found.postgres) < minPostgres {
			return found, fmt.Errorf("FRESHET_PG_BIN: %s is not a PostgreSQL %d or later that an unprivileged user can run", found.postgres, minPostgres)
		}
	}
	jars, err := getJarCache()
	if err != nil {
		return found, err
	}
	needsJava := slices.Contains(components, Kafka)
	if needsJava {
		programs = append(programs, describeJava(&found.java))
		if !jars.isComplete() {
			programs = append(programs, describeMaven(&maven))
		}
	}
	if err := findOrInstallPrograms(ctx, progress, programs); err != nil {
		return found, err
	}
	if needsJava {
		found.jars = string(jars)
		if err := fetchJars(ctx, progress, jars, maven, found.java); err != nil {
			return found, err
		}
	}
	if slices.Contains(components, Jaeger) {
		found.jaeger, err = findJaeger(ctx, progress)
	}
	return found, err
}

func describePostgres(path *string) program {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	redHat, _ := filepath.Glob("/usr/pgsql-*/bin/postgres")
	packaged := slices.Concat(debian, redHat)
	slices.Reverse(packaged) // newest first
	return program{
		title: fmt.Sprintf("PostgreSQL %d or later", minPostgres), binary: "postgres", path: path,
		candidates: append([]string{"postgres"}, packaged...),
		isUsable:   func(ctx context.Context, path string) bool { return readPostgresVersion(ctx, path) >= minPostgres },
		conda:      "postgresql=18", apt: "postgresql", brew: "postgresql",
	}
}

func describeJava(path *string) program {
	candidates := []string{"java"}
	if home := os.Getenv("JAVA_HOME"); home != "" {
		candidates = []string{filepath.Join(home, "bin", "java"), "java"}
	}
	return program{
		title: fmt.Sprintf("Java %d or later", minJava), binary: "java", path: path,
		candidates: candidates,
		isUsable: func(ctx context.Context, path string) bool {
			version, _ := strconv.Atoi(readJavaProperty(ctx, path, "java.specification.version"))
			return version >= minJava
		},
		conda: "openjdk=25", apt: "openjdk-25-jre-headless", brew: "openjdk",
	}
}

func describeMaven(path *string) program {
	return program{
		title: "Maven", binary: "mvn", path: path, candidates: []string{"mvn"},
		conda: "maven", apt: "maven", brew: "maven",
	}
}

var postgresVersionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// readPostgresVersion returns the major version, or 0 if the user who would run the server cannot run it.
func readPostgresVersion(ctx context.Context, path string) int {
	cmd := newCommand(ctx, path, "--version")
	cmd.Dir = "/"
	cmd.SysProcAttr.Credential, _ = getDatabaseCredential() // starting the server reports a missing user
	text, _ := runCommand(cmd)
	if match := postgresVersionPattern.FindStringSubmatch(text); match != nil {
		major, _ := strconv.Atoi(match[1])
		return major
	}
	return 0
}

func readJavaProperty(ctx context.Context, java, name string) string {
	settings, _ := newCommand(ctx, java, "-XshowSettings:properties", "-version").CombinedOutput()
	_, rest, _ := strings.Cut(string(settings), " "+name+" = ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// findOrInstallPrograms sets each program's path. Without micromamba, one error names all that are missing.
func findOrInstallPrograms(ctx context.Context, progress io.Writer, programs []program) error {
	micromamba, _ := exec.LookPath("micromamba")
	var titles, apt, brew []string
	for _, p := range programs {
		if p.findExecutable(ctx) {
			continue
		}
		entry, err := p.getCacheEntry()
		if err != nil {
			return err
		}
		if micromamba == "" && !entry.isComplete() {
			titles, apt, brew = append(titles, p.title), append(apt, p.apt), append(brew, p.brew)
			continue
		}
		*p.path = filepath.Join(string(entry), "env", "bin", p.binary)
		err = entry.populateDirectory(ctx, progress, "Installing "+p.conda+" with micromamba", func(dir string) error {
			_, err := runCommand(newCommand(ctx, micromamba, "create", "--yes", "--quiet", "--prefix", filepath.Join(dir, "env"),
				"--override-channels", "--channel", "conda-forge", p.conda))
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(titles) == 0 {
		return nil
	}
	install := "sudo apt-get install " + strings.Join(apt, " ")
	if runtime.GOOS == "darwin" {
		install = "brew install " + strings.Join(brew, " ")
	}
	return fmt.Errorf("the native stack needs %s; install with `%s`, or put micromamba on PATH and `freshet up` does it",
		strings.Join(titles, " and "), install)
}

func (p program) findExecutable(ctx context.Context) bool {
	for _, candidate := range p.candidates {
		path, err := exec.LookPath(candidate)
		if err == nil && p.binary == "postgres" {
			path, err = filepath.EvalSymlinks(path) // initdb is in the directory of the link's target
		}
		if err == nil && (p.isUsable == nil || p.isUsable(ctx, path)) {
			*p.path = path
			return true
		}
	}
	return false
}

// getCacheEntry returns the entry in which micromamba installs p. For root, PostgreSQL runs as another user, who cannot
// access root's home directory.
func (p program) getCacheEntry() (cacheEntry, error) {
	name := strings.ReplaceAll(p.conda, "=", "-")
	if p.binary == "postgres" && isRoot() {
		return cacheEntry("/var/cache/freshet/" + name), nil
	}
	return getUserCacheEntry(name)
}
