package event

import (
	"fmt"
	"regexp"
)

// namePattern matches the names that are valid, unquoted, in a topic, a replication slot and a schema.
var namePattern = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}$`)

// ValidateName returns an error if name is not valid for a deployment, an aggregate type or a projection. kind names
// which of them in the message.
func ValidateName(kind, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%s %q must be 1 to 40 lower-case letters, digits or underscores, the first a letter", kind, name)
	}
	return nil
}

// ValidateAggregateType returns an error if name is not a valid aggregate type.
func ValidateAggregateType(name string) error { return ValidateName("aggregate type", name) }

// Deployment is FRESHET_NAME: a prefix that lets several deployments share Kafka, Connect and a PostgreSQL server.
// The default is empty.
type Deployment string

// Validate returns an error if d is not a valid deployment name.
func (d Deployment) Validate() error {
	if d == "" {
		return nil
	}
	return ValidateName("FRESHET_NAME", string(d))
}

// Topic is the Kafka topic that carries the events of one aggregate type.
func (d Deployment) Topic(aggregateType string) string {
	return d.formatPrefix(".") + "outbox.event." + aggregateType
}

// Connector is the name of the Debezium connector.
func (d Deployment) Connector() string { return d.formatPrefix("-") + "freshet-outbox" }

// Slot is the name of the replication slot.
func (d Deployment) Slot() string { return d.formatPrefix("_") + "freshet_outbox" }

// Group is the consumer group of one generation of a projection, such as orders_g1.
func (d Deployment) Group(generation string) string {
	return d.formatPrefix("-") + "freshet-" + generation
}

func (d Deployment) formatPrefix(separator string) string {
	if d == "" {
		return ""
	}
	return string(d) + separator
}
