package sqlprojection

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/cmd/freshet/sqlcompiler"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
)

// reservedNamePattern matches PostgreSQL's schemas, Freshet's, and those of generations.
var reservedNamePattern = regexp.MustCompile(`^(freshet|public|information_schema)$|^pg_|_g[0-9]+$`)

// File is a projection file with valid syntax and a valid name.
type File struct {
	path, text string
	parsed     *sqlcompiler.File
}

// ReadFile checks all that needs no database.
func ReadFile(path string) (File, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return File{}, err
	}
	parsed, err := sqlcompiler.Parse(path, content)
	if err != nil {
		return File{}, err
	}
	f := File{path: path, text: string(content), parsed: parsed}
	if err := event.ValidateName("the name", parsed.Name); err != nil {
		return File{}, f.newNameError(err.Error())
	}
	if reservedNamePattern.MatchString(parsed.Name) {
		return File{}, f.newNameError(fmt.Sprintf("the name %s is that of a reserved schema", parsed.Name))
	}
	return f, nil
}

func (f File) newNameError(cause string) error {
	return fmt.Errorf("%s: %s; a projection is named after its file, so rename the file", f.path, cause)
}

// compileFile returns f's definition as the next version, and the projection's state. It changes nothing.
func (m Manager) compileFile(ctx context.Context, f File) (capture.Definition, state, error) {
	s, err := m.readState(ctx, f.parsed.Name)
	if err != nil {
		return capture.Definition{}, s, err
	}
	d := capture.Definition{Name: s.name, Version: s.getNextVersion(), FileText: f.text}
	if d.FilePath, err = filepath.Abs(f.path); err != nil { // the status prints it in a fix
		return d, s, err
	}
	err = pgx.BeginFunc(ctx, m.Operator.ReadDB, func(tx pgx.Tx) (err error) {
		if err := f.checkNameIsAvailable(ctx, tx, s); err != nil {
			return err
		}
		d.Program, err = sqlcompiler.Compile(ctx, m.WriteDB, tx, f.parsed)
		return err
	})
	if err != nil {
		return d, s, err
	}
	return d, s, capture.CheckSources(ctx, m.WriteDB, d.Program)
}

func (f File) checkNameIsAvailable(ctx context.Context, readTx pgx.Tx, s state) error {
	if s.hasGoGeneration() {
		return f.newNameError("a Go projection has the name " + s.name)
	}
	var isForeign bool
	if err := readTx.QueryRow(ctx, `
		select exists (select from pg_namespace n where nspname = $1
			and not exists (select from pg_proc where pronamespace = n.oid and proname = 'read_stamps'))`, s.name).Scan(&isForeign); err != nil {
		return err
	}
	if isForeign && s.getServingVersion() == 0 {
		return f.newNameError(fmt.Sprintf("the read database has a schema %s that belongs to no projection", s.name))
	}
	return nil
}
