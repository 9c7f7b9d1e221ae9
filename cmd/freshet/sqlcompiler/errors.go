package sqlcompiler

import (
	"fmt"
)

// FileError is a mistake in a projection file. Line and Column start at 1, and Column counts characters.
type FileError struct {
	File         string
	Line, Column int
	Message      string
	// Hint says what to write instead. It may be empty.
	Hint string
}

func (e *FileError) Error() string {
	text := fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Message)
	if e.Hint != "" {
		text += "; " + e.Hint
	}
	return text
}

// abortSignal unwinds the compiler's recursive tree rewrites, as in go/parser. It never leaves the package.
type abortSignal struct{ err error }

func abortOnError(err error) {
	if err != nil {
		panic(abortSignal{err})
	}
}

// catchAbort returns the error with which work called [abortOnError].
func catchAbort(work func()) (err error) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case abortSignal:
			err = recovered.err
		default:
			panic(recovered)
		}
	}()
	work()
	return nil
}
