package connect

import "strings"

const bypassPooler = "the connector must bypass PgBouncer, so set database.hostname and database.port to the primary's"

// advice maps a substring of a worker's error message to the fix, for messages that do not name one.
var advice = []struct{ substring, fix string }{
	{"password authentication failed", "the worker needs the config provider that database.password names, with the password in it; by default that is its " + PasswordVariable},
	{"SSL root certificate", "database.sslrootcert must name a file that the worker has"},
	{"policy does not allow", "allow it in the worker's connector.client.config.override.policy, or remove it with --set NAME="},
	{"unsupported startup parameter", bypassPooler},
	{`prepared statement "S_`, bypassPooler},
}

func appendAdvice(message string) string {
	for _, a := range advice {
		if strings.Contains(message, a.substring) {
			return message + " (" + a.fix + ")"
		}
	}
	return message
}
