package provision

import "strings"

// QuoteShellArgument returns argument as one word of a printed command.
func QuoteShellArgument(argument string) string {
	if shellSafePattern.MatchString(argument) {
		return argument
	}
	return "'" + strings.ReplaceAll(argument, "'", `'\''`) + "'"
}
