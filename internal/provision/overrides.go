package provision

import (
	"context"
	"maps"
	"slices"
	"strings"

	"freshet.test/freshet/connect"
)

// overridesSetting lists the names of the overrides in the connector's own config. Their values are the config's, so no
// secret is stored twice. A listed name that the config lacks is a removed setting.
const overridesSetting = "freshet.overrides"

// addressSettings follow FRESHET_WRITE_DB unless they are overridden.
var addressSettings = []string{"database.hostname", "database.port", "database.dbname"}

// untrackedDefaults are the defaults of a connector without overridesSetting. They describe stored configs, so they
// must not follow changes to connector.properties.
var untrackedDefaults = connect.Config{
	"connector.class":             "io.debezium.connector.postgresql.PostgresConnector",
	"tasks.max":                   "1",
	"database.user":               "freshet_debezium",
	"database.password":           "${env:FRESHET_DEBEZIUM_PASSWORD}",
	"plugin.name":                 "pgoutput",
	"publication.name":            "freshet_outbox",
	"publication.autocreate.mode": "disabled",
	"table.include.list":          "public.outbox",
	"snapshot.mode":               "when_needed",
	"heartbeat.interval.ms":       "1000",
	"heartbeat.action.query":      "select freshet.mark()",
	"transforms":                  "outbox",
	"transforms.outbox.type":      "io.debezium.transforms.outbox.EventRouter",

	"transforms.outbox.table.fields.additional.placement": "traceparent:header,kafka_partition:partition",

	"extended.headers.enabled":             "false",
	"key.converter":                        "org.apache.kafka.connect.storage.StringConverter",
	"value.converter":                      "org.apache.kafka.connect.storage.StringConverter",
	"header.converter":                     "org.apache.kafka.connect.storage.SimpleHeaderConverter",
	"poll.interval.ms":                     "5",
	"max.batch.size":                       "1",
	"producer.override.linger.ms":          "0",
	"producer.override.batch.size":         "262144",
	"producer.override.enable.idempotence": "true",
	"max.queue.size.in.bytes":              "67108864",
	"retriable.restart.connector.wait.ms":  "500",
	"slot.retry.delay.ms":                  "500",
}

// FetchOverrideNames returns the sorted names of the connector's overrides.
func (s Servers) FetchOverrideNames(ctx context.Context) ([]string, error) {
	connector, err := s.NewConnectorClient()
	if err != nil {
		return nil, err
	}
	config, err := connector.Config(ctx)
	return parseOverrideNames(config), err
}

func parseOverrideNames(config connect.Config) []string {
	return strings.FieldsFunc(config[overridesSetting], func(r rune) bool { return r == ',' })
}

// extractOverrides returns the overrides in a stored config, with "" for a removed setting. If stored has no
// overridesSetting, they are the settings that equal neither untrackedDefaults nor defaults, and isInferred is true.
func extractOverrides(stored, defaults connect.Config) (overrides connect.Config, isInferred bool) {
	overrides, stored = connect.Config{}, stored.TrimCaptureLists()
	if _, isTracked := stored[overridesSetting]; isTracked || len(stored) == 0 {
		for _, name := range parseOverrideNames(stored) {
			overrides[name] = stored[name]
		}
		return overrides, false
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(stored)), maps.Keys(untrackedDefaults)) {
		if value := stored[name]; value != untrackedDefaults[name] && value != defaults[name] {
			overrides[name] = value
		}
	}
	if stored["database.sslmode"] == "" { // the one optional setting whose default comes from FRESHET_WRITE_DB
		overrides["database.sslmode"] = ""
	}
	return overrides, true
}

// mergeOverrides returns stored without the names in unset, and with added.
func mergeOverrides(stored, added connect.Config, unset []string) connect.Config {
	merged := omitSettings(stored, unset)
	maps.Copy(merged, added)
	return merged
}

// omitSettings returns a copy of config without names.
func omitSettings(config connect.Config, names []string) connect.Config {
	remaining := maps.Clone(config)
	maps.DeleteFunc(remaining, func(name, _ string) bool { return slices.Contains(names, name) })
	return remaining
}
