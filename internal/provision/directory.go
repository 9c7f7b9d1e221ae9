package provision

import (
	"regexp"
	"strings"
)

// StackDirectory is the --dir argument that a printed command needs for a native stack. It is empty if none is needed.
type StackDirectory string

var (
	quotedCommandPattern = regexp.MustCompile("`freshet [^`]+`")
	shellSafePattern     = regexp.MustCompile(`^[\w./@+-]+$`)
)

// AddToCommands appends --dir to text if that is a freshet command, and otherwise to each one that text has in
// backquotes.
func (d StackDirectory) AddToCommands(text string) string {
	if d == "" {
		return text
	}
	argument := QuoteShellArgument(string(d))
	addFlag := func(command string) string {
		if strings.Contains(command, " --dir ") {
			return command
		}
		return command + " --dir " + argument
	}
	if strings.HasPrefix(text, "freshet ") && !strings.Contains(text, "`") {
		return addFlag(text)
	}
	return quotedCommandPattern.ReplaceAllStringFunc(text, func(quoted string) string { return "`" + addFlag(strings.Trim(quoted, "`")) + "`" })
}
