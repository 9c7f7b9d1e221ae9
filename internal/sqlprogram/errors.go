package sqlprogram

import (
	"errors"
	"fmt"
)

// ErrImageMismatch means that a change was missed: an old image is absent from its mirror, or a new image repeats a
// primary key. The transaction is aborted.
var ErrImageMismatch = errors.New("the row images do not match the mirror")

// ImageMismatchCode is the SQLSTATE with which the generated functions raise [ErrImageMismatch].
const ImageMismatchCode = "FR001"

// ViewError is the reason why a view cannot be computed from the current mirrors.
type ViewError struct {
	View     string
	SQLState string
	Message  string
}

func (e *ViewError) Error() string {
	return fmt.Sprintf("view %s: %s (SQLSTATE %s)", e.View, e.Message, e.SQLState)
}
