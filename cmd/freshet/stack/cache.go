package stack

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// cacheEntry is a directory that is populated once and shared by all stacks of a user.
type cacheEntry string

func getUserCacheEntry(name string) (cacheEntry, error) {
	dir, err := os.UserCacheDir()
	return cacheEntry(filepath.Join(dir, "freshet", name)), err
}

func (e cacheEntry) getMarkerPath() string { return filepath.Join(string(e), ".complete") }

func (e cacheEntry) isComplete() bool {
	_, err := os.Stat(e.getMarkerPath())
	return err == nil
}

// populateDirectory calls write on the empty directory, unless the entry is complete or a concurrent process completes it.
// description is printed to progress.
func (e cacheEntry) populateDirectory(ctx context.Context, progress io.Writer, description string, write func(dir string) error) error {
	if e.isComplete() {
		return nil
	}
	dir := string(e)
	defer showProgress(progress, fmt.Sprintf("%s, once, into %s", description, dir))()
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if e.isComplete() {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if err := write(dir); err != nil {
		return err
	}
	return os.WriteFile(e.getMarkerPath(), nil, 0o644)
}

// showProgress prints step and, if w is a terminal, shows the elapsed time until done is called.
func showProgress(w io.Writer, step string) (done func()) {
	fmt.Fprintln(w, step)
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return func() {}
	}
	spinner := progressbar.NewOptions(-1, progressbar.OptionSetWriter(w), progressbar.OptionSpinnerType(14),
		progressbar.OptionSetElapsedTime(true), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	return func() { _ = spinner.Finish() }
}
