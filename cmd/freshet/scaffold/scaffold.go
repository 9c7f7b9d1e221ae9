// Package scaffold writes a new project: a copy of the help desk, as a module of its own.
//
// The help desk is ordinary Go in this module, so it can be vetted, linted and tested in place. Its directory starts with
// an underscore to stay out of ./..., since "go install ./..." would overwrite the order service's binaries.
package scaffold

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"go/format"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"

	"freshet.test/freshet/cmd/freshet/stack"
)

//go:embed all:_helpdesk
var templateFiles embed.FS

const (
	templateDirectory = "_helpdesk"
	templatePath      = stack.Module + "/cmd/freshet/scaffold/" + templateDirectory
)

// Project configures [CreateProject]. Only Dir is required.
type Project struct {
	Dir     string // must be absent or empty
	Module  string // default: the base name of Dir
	Freshet string // a checkout of Freshet; default: the one that this program was built from
}

// CreateProject writes the project and returns it with its defaults filled in. If it fails, it leaves Dir empty or absent.
func CreateProject(ctx context.Context, p Project) (_ Project, err error) {
	if p.Freshet, err = findCheckout(p.Freshet); err != nil {
		return p, err
	}
	if p.Dir, err = filepath.Abs(p.Dir); err != nil {
		return p, err
	}
	p.Module = cmp.Or(p.Module, filepath.Base(p.Dir))

	entries, err := os.ReadDir(p.Dir)
	isNew := errors.Is(err, fs.ErrNotExist)
	if len(entries) > 0 || err != nil && !isNew {
		return p, fmt.Errorf("%w; specify a new or empty directory", cmp.Or(err, fmt.Errorf("%s is not empty", p.Dir)))
	}
	if err := os.MkdirAll(p.Dir, 0o777); err != nil {
		return p, err
	}
	if err = p.writeFiles(ctx); err != nil {
		written, _ := os.ReadDir(p.Dir) // the write error is the one to report
		for _, entry := range written {
			err = errors.Join(err, os.RemoveAll(filepath.Join(p.Dir, entry.Name())))
		}
		if isNew {
			err = errors.Join(err, os.Remove(p.Dir))
		}
	}
	return p, err
}

// findCheckout returns the absolute path of the Freshet checkout: explicitPath if it is set, otherwise the one that this
// program was built from. A checkout is required because no module proxy serves Freshet's module path.
func findCheckout(explicitPath string) (string, error) {
	if explicitPath != "" {
		if !isCheckout(explicitPath) {
			return "", fmt.Errorf("--freshet must name a checkout of Freshet, and %s has no go.mod of the module %s", explicitPath, stack.Module)
		}
		return filepath.Abs(explicitPath)
	}
	// The path is not absolute in a program built with -trimpath.
	_, thisFile, _, _ := runtime.Caller(0)
	if built := filepath.Join(thisFile, "../../../.."); filepath.IsAbs(built) && isCheckout(built) {
		return built, nil
	}
	return "", errors.New("a project builds against Freshet's source, and this program does not contain its path; " +
		"clone Freshet, and pass its directory as --freshet")
}

func isCheckout(dir string) bool {
	goMod, _ := os.ReadFile(filepath.Join(dir, "go.mod")) // a directory without go.mod is not a checkout
	words := bytes.Fields(goMod)
	return len(words) > 1 && string(words[1]) == stack.Module
}

func (p Project) writeFiles(ctx context.Context) error {
	if err := p.runGoMod(ctx, "init", p.Module); errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("a project needs Go: %w", err)
	} else if err != nil {
		return fmt.Errorf("give the module another path with --module: %w", err)
	}
	if err := p.copyTemplate(); err != nil {
		return err
	}
	// With Freshet's checksums, tidy need not ask a checksum database for them.
	sums, err := os.ReadFile(filepath.Join(p.Freshet, "go.sum"))
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(p.Dir, "go.sum"), sums, 0o666); err != nil {
		return err
	}
	if err := p.runGoMod(ctx, "edit", "-require="+stack.Module+"@v0.0.0", "-replace="+stack.Module+"="+p.Freshet, "-tool="+stack.Module+"/cmd/freshet"); err != nil {
		return err
	}
	return p.runGoMod(ctx, "tidy")
}

func (p Project) copyTemplate() error {
	template, _ := fs.Sub(templateFiles, templateDirectory) // the path is valid
	return fs.WalkDir(template, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return cmp.Or(err, os.MkdirAll(filepath.Join(p.Dir, name), 0o777))
		}
		text, err := fs.ReadFile(template, name)
		if err == nil && path.Ext(name) == ".go" {
			text, err = format.Source(bytes.ReplaceAll(text, []byte(templatePath), []byte(p.Module))) // it sorts the imports again
		}
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(p.Dir, name), text, 0o666)
	})
}

func (p Project) runGoMod(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"mod"}, args...)...)
	cmd.Dir = p.Dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go mod %s: %w\n%s", args[0], err, bytes.TrimSpace(output))
	}
	return nil
}
