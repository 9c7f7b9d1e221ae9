package sqlcompiler

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v6"
	"github.com/pganalyze/pg_query_go/v6/parser"
)

// File is a projection file whose syntax is valid.
type File struct {
	// Name is the projection's name: the file's base name without its extension.
	Name       string
	path, text string
	statements []*statement
}

type statementKind int

const (
	materializedViewStatement statementKind = iota
	plainViewStatement
	indexStatement
	policyStatement
	functionStatement
	timeZoneStatement
)

// statement has the same byte offsets in text and tree as in the file: what precedes it is replaced by spaces.
type statement struct {
	kind  statementKind
	text  string
	tree  *node
	start int
	// target is the view that the statement creates, indexes or protects.
	target *pg.RangeVar
}

// Parse checks everything that needs no database. It returns a [*FileError].
func Parse(path string, content []byte) (*File, error) {
	// Line endings are normalized in literals too, so that the fingerprint is independent of how the file was checked out.
	text := strings.ReplaceAll(strings.TrimPrefix(string(content), "\uFEFF"), "\r\n", "\n")
	f := &File{Name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), path: path, text: text}
	for offset, character := range text {
		if character == 0 || character == utf8.RuneError && !strings.HasPrefix(text[offset:], string(utf8.RuneError)) {
			return nil, f.newError(offset, "the file is not UTF-8 text", "save it as UTF-8")
		}
	}
	tree, err := pg.Parse(text)
	if syntaxErr, ok := errors.AsType[*parser.Error](err); ok {
		return nil, f.newError(getByteOffset(text, syntaxErr.Cursorpos), syntaxErr.Message, "")
	} else if err != nil {
		return nil, err
	}
	tokens := scanTokens(text)
	for _, raw := range tree.Stmts {
		start := tokens[findToken(tokens, int(raw.StmtLocation))].start
		end := len(text)
		if raw.StmtLen > 0 {
			end = int(raw.StmtLocation + raw.StmtLen)
		}
		s := &statement{text: strings.Repeat(" ", start) + text[start:end], tree: raw.Stmt, start: start}
		if err := f.classifyStatement(s); err != nil {
			return nil, err
		}
		f.statements = append(f.statements, s)
	}
	if !slices.ContainsFunc(f.statements, func(s *statement) bool { return s.kind == materializedViewStatement }) {
		return nil, f.newError(0, "the file has no materialized view", "write CREATE MATERIALIZED VIEW name AS SELECT ...")
	}
	return f, nil
}

// reservedName matches the engine's tables in a generation's schema, and the names that the compiler generates.
var reservedName = regexp.MustCompile(`^(aggregate_states|inbox_messages|freshness)(_pkey)?$|^\$|\$(rows|delta|load|source|index|\d+)$`)

func (f *File) classifyStatement(s *statement) error {
	switch tree := s.tree; {
	case tree.GetCreateTableAsStmt().GetObjtype() == pg.ObjectType_OBJECT_MATVIEW:
		s.kind, s.target = materializedViewStatement, tree.GetCreateTableAsStmt().Into.Rel
	case tree.GetViewStmt() != nil:
		s.kind, s.target = plainViewStatement, tree.GetViewStmt().View
	case tree.GetIndexStmt() != nil:
		s.kind, s.target = indexStatement, tree.GetIndexStmt().Relation
	case tree.GetCreatePolicyStmt() != nil:
		s.kind, s.target = policyStatement, tree.GetCreatePolicyStmt().Table
	case tree.GetCreateFunctionStmt() != nil && !tree.GetCreateFunctionStmt().IsProcedure,
		tree.GetDefineStmt().GetKind() == pg.ObjectType_OBJECT_AGGREGATE:
		s.kind = functionStatement
		if len(tree.GetCreateFunctionStmt().GetFuncname())+len(tree.GetDefineStmt().GetDefnames()) > 1 {
			return f.newError(s.start, "the function name has a schema", "remove it: the function is created in the projection's schema")
		}
	case strings.EqualFold(tree.GetVariableSetStmt().GetName(), "timezone") && len(tree.GetVariableSetStmt().Args) == 1:
		s.kind = timeZoneStatement
		if slices.ContainsFunc(f.statements, func(other *statement) bool { return other.kind == timeZoneStatement }) {
			return f.newError(s.start, "the time zone is set twice", "set it once: it applies to the whole file")
		}
	default:
		return f.newError(s.start, "this statement is not allowed in a projection file",
			"use CREATE MATERIALIZED VIEW, VIEW, INDEX, POLICY, FUNCTION or AGGREGATE, or SET TIMEZONE = 'name'")
	}
	if s.target == nil {
		return nil
	}
	name, offset := s.target.Relname, int(s.target.Location)
	existing := f.findView(name)
	switch {
	case s.target.Schemaname != "" || s.target.Relpersistence != "p":
		return f.newError(offset, fmt.Sprintf("view %q has a schema or is temporary", name), "write its name alone: it is created in the projection's schema")
	case reservedName.MatchString(name):
		return f.newError(offset, fmt.Sprintf("the view name %q is reserved for Freshet's own tables", name), "rename the view")
	case s.isView() && existing != nil:
		return f.newError(offset, fmt.Sprintf("view %q is defined twice", name), "")
	case !s.isView() && (existing == nil || existing.kind != materializedViewStatement):
		return f.newError(offset, fmt.Sprintf("%q is not a materialized view defined earlier in this file", name), "")
	}
	return nil
}

func (s *statement) isView() bool {
	return s.kind == materializedViewStatement || s.kind == plainViewStatement
}

func (f *File) findView(name string) *statement {
	for _, s := range f.statements {
		if s.isView() && s.target.Relname == name {
			return s
		}
	}
	return nil
}

func (f *File) definesFunction(name string) bool {
	return slices.ContainsFunc(f.statements, func(s *statement) bool { return s.kind == functionStatement && getDefinedName(s.tree) == name })
}

// getDefinedName returns the unqualified name in CREATE FUNCTION or CREATE AGGREGATE.
func getDefinedName(tree *node) string {
	return getLastName(slices.Concat(tree.GetCreateFunctionStmt().GetFuncname(), tree.GetDefineStmt().GetDefnames()))
}

func (f *File) newError(offset int, message, hint string) *FileError {
	before := f.text[:min(max(offset, 0), len(f.text))]
	return &FileError{
		File: f.path, Line: strings.Count(before, "\n") + 1, Column: utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:]) + 1,
		Message: message, Hint: hint,
	}
}

// getByteOffset converts PostgreSQL's error position, which counts characters from 1.
func getByteOffset(text string, position int) int {
	for offset := range text {
		if position--; position <= 0 {
			return offset
		}
	}
	return len(text)
}
