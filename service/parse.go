package service

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// Parse fills command, a pointer to a kong struct, from the command line and the environment. Whereas kong stops at the
// first invalid setting, Parse prints them all, each under its variable's name and without its value, and exits.
//
// A setting's type, a command and the structs that it embeds may each have a Validate() error method.
func Parse(command any, options ...kong.Option) *kong.Context {
	parser := kong.Must(command, options...)
	parsed, err := parseArgs(parser, os.Args[1:])
	parser.FatalIfErrorf(err)
	return parsed
}

func parseArgs(parser *kong.Kong, args []string) (*kong.Context, error) {
	parsed, err := parser.Parse(args)
	if parseErr, ok := errors.AsType[*kong.ParseError](err); ok {
		if parsed = parseErr.Context; parsed.Error != nil { // the command line itself cannot be parsed
			return nil, err
		}
	}
	if validationErrors := listValidationErrors(parsed); len(validationErrors) > 0 {
		return nil, usageError(strings.Join(validationErrors, "\n"))
	}
	return parsed, err
}

type usageError string

func (e usageError) Error() string { return string(e) }

// ExitCode returns kong's exit code for a usage error.
func (usageError) ExitCode() int { return 80 }

func listValidationErrors(parsed *kong.Context) (validationErrors []string) {
	var invalidNames []string // settings already reported; a command's Validate errors about them are skipped
	isUnparsable := map[*kong.Flag]bool{}
	for _, flag := range parsed.Flags() {
		isUnparsable[flag] = flag.Reset() != nil
	}
	_, _ = parsed.Apply() // reapplies the command line over the environment; it never fails
	for _, flag := range parsed.Flags() {
		name := append(slices.Clone(flag.Envs), "--"+flag.Name)[0]
		if violation := validateFlag(flag, isUnparsable[flag]); violation != "" {
			invalidNames, validationErrors = append(invalidNames, name), append(validationErrors, name+" "+strings.TrimPrefix(violation, name+" "))
		}
	}
	for _, step := range parsed.Path {
		if step.Node() == nil {
			continue
		}
		for _, line := range strings.FieldsFunc(validateCommand(parsed, step.Node().Target), func(r rune) bool { return r == '\n' }) {
			if name, _, _ := strings.Cut(line, " "); !slices.Contains(invalidNames, name) && !slices.Contains(validationErrors, line) {
				validationErrors = append(validationErrors, line)
			}
		}
	}
	return validationErrors
}

// validateFlag returns a message to follow the setting's name, or "" if flag is valid.
func validateFlag(flag *kong.Flag, isUnparsable bool) string {
	isText := flag.Target.Kind() == reflect.String
	switch {
	case isUnparsable:
		return "must be " + describeType(flag.Target)
	case flag.Required && (!flag.Set || isText && flag.Target.IsZero()):
		return "is not set. " + flag.Help
	case flag.Enum != "" && isText && !flag.EnumMap()[flag.Target.String()]:
		return "must be " + strings.Join(flag.EnumSlice(), " or ")
	}
	value, ok := reflect.TypeAssert[interface{ Validate() error }](flag.Target.Addr())
	if !ok || !flag.Set {
		return ""
	}
	err := value.Validate()
	switch {
	case err == nil:
		return ""
	case len(flag.Envs) > 0 && strings.HasPrefix(err.Error(), flag.Envs[0]+" "):
		return err.Error()
	default:
		return "is not valid: " + err.Error()
	}
}

func describeType(value reflect.Value) string {
	switch {
	case value.Type() == reflect.TypeFor[time.Duration]():
		return "a duration, such as 5s or 1h"
	case value.CanInt(), value.CanUint():
		return "a whole number"
	case value.Kind() == reflect.Bool:
		return "true or false"
	case value.Kind() == reflect.Map:
		return "NAME=VALUE pairs, separated by semicolons"
	default:
		return fmt.Sprintf("a valid %v", value.Type())
	}
}

// validateCommand returns the error lines of the Validate methods of command and of its embedded structs.
func validateCommand(parsed *kong.Context, command reflect.Value) (lines string) {
	var err error
	switch command := command.Addr().Interface().(type) {
	case interface{ Validate() error }:
		err = command.Validate()
	case interface{ Validate(*kong.Context) error }:
		err = command.Validate(parsed)
	}
	if err != nil {
		lines = err.Error() + "\n"
	}
	for field, value := range command.Fields() {
		if field.Anonymous && field.IsExported() && value.Kind() == reflect.Struct {
			lines += validateCommand(parsed, value)
		}
	}
	return lines
}
