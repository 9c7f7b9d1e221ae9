package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/service"
)

// listRequiredVariables returns the variables that the parsed command requires to use external servers.
func (c *CLI) listRequiredVariables(parsed *kong.Context) (variables []string, usesServers bool) {
	switch command, subcommand, _ := strings.Cut(parsed.Command(), " "); command {
	case "migrate", "doctor", "monitor", "status", "explain":
		if c.Migrate.Print {
			return nil, true
		}
		return allServerVariables, true
	case "serve": // it never uses the native stack, so it reports missing variables itself
		return nil, true
	case "connector":
		if subcommand == "apply" || subcommand == "reset" {
			return []string{writeDBVariable, connectURLVariable}, true
		}
		return []string{connectURLVariable}, true
	case "projection":
		switch subcommand, _, _ = strings.Cut(subcommand, " "); {
		case subcommand == "plan" || c.Projection.Apply.Print:
			return []string{writeDBVariable, readDBVariable}, true
		case subcommand == "apply":
			return allServerVariables, true
		}
		return []string{readDBVariable}, true
	case "dlq", "rebuild", "verify":
		return []string{readDBVariable}, true
	case "row-security", "terminate":
		return []string{writeDBVariable, readDBVariable}, true
	case "load":
		return []string{commandURLVariable}, c.Load.URL == ""
	default:
		return nil, false
	}
}

// Validate returns all errors in the server variables, if the parsed command uses servers.
func (c *CLI) Validate(parsed *kong.Context) error {
	requiredVariables, usesServers := c.listRequiredVariables(parsed)
	if !usesServers {
		return nil
	}
	servers := readServersFromEnv()
	if !hasExternalServers() {
		return servers.Name.Validate()
	}
	errs := []error{servers.Name.Validate()}
	for _, variable := range requiredVariables {
		if os.Getenv(variable) == "" {
			errs = append(errs, fmt.Errorf("%s is not set, although other server variables are", variable))
		}
	}
	for _, variable := range []string{writeDBVariable, readDBVariable} {
		if err := service.Database(os.Getenv(variable)).Validate(); err != nil && os.Getenv(variable) != "" {
			errs = append(errs, fmt.Errorf("%s is not valid: %w", variable, err))
		}
	}
	if _, err := servers.NewConnectorClient(); servers.ConnectURL != "" {
		errs = append(errs, err)
	}
	return errors.Join(append(errs, kafkaadmin.CheckSettings(servers.Kafka))...)
}

func validatePositive(name string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%s must be more than 0s", name)
	}
	return nil
}

func validateURL(name, value string) error {
	if u, err := url.Parse(value); value != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return fmt.Errorf("%s must be a URL such as http://127.0.0.1:8080", name)
	}
	return nil
}

func validateSelection(ids []int64, all bool) error {
	if all == (len(ids) > 0) {
		return errors.New("specify either ids or --all")
	}
	return nil
}
