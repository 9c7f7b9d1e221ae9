package connect

import (
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"freshet.test/freshet/connect/event"
)

//go:embed capture.properties
var captureProperties string

const (
	capturedRowsTable = "freshet.captured_rows"
	tablesSetting     = "table.include.list"
)

// captureListPrefixes are prepended to the comma-separated settings that a user may have extended.
var captureListPrefixes = Config{
	tablesSetting: capturedRowsTable,
	"predicates":  "freshetIsCapturedRow,freshetIsTransactionRecord",
	"transforms":  "freshetRows,freshetHoistKey,freshetInsertKey,freshetExtractKey,freshetTopic",
}

// topicNamingSettings change the names of the topics that the predicates of capture.properties match.
var topicNamingSettings = []string{"topic.delimiter", "topic.naming.strategy", "topic.transaction"}

// AddCapture returns c with the settings that SQL projections need: captured rows and transaction markers are sent to
// the topic of [event.RowsType]. It fails if c has a setting that conflicts with them.
func (c Config) AddCapture(d event.Deployment) (Config, error) {
	markerTopic := c["topic.prefix"] + ".transaction"
	added := parseProperties(captureProperties)
	added["predicates.freshetIsCapturedRow.pattern"] = regexp.QuoteMeta(c["topic.prefix"] + "." + capturedRowsTable)
	added["predicates.freshetIsTransactionRecord.pattern"] = regexp.QuoteMeta(markerTopic)
	added["transforms.freshetRows.route.topic.replacement"] = markerTopic
	added["transforms.freshetTopic.replacement"] = d.Topic(event.RowsType)

	var conflicts []error
	for _, name := range slices.Sorted(maps.Keys(c)) {
		if _, isAdded := added[name]; isAdded || slices.Contains(topicNamingSettings, name) && c[name] != "" {
			conflicts = append(conflicts, fmt.Errorf("SQL projections do not work with an override of the connector's %[1]s; "+
				"remove it with `freshet connector apply --unset %[1]s`", name))
		}
	}
	config := maps.Clone(c)
	maps.Copy(config, added)
	for name, prefix := range captureListPrefixes {
		if name != tablesSetting || c[name] != "" { // without that list, every published table is included
			config[name] = strings.TrimSuffix(prefix+","+c[name], ",")
		}
	}
	return config, errors.Join(conflicts...)
}

// HasCapture reports whether c is a result of [Config.AddCapture].
func (c Config) HasCapture() bool {
	return strings.HasPrefix(c["transforms"], captureListPrefixes["transforms"])
}

// TrimCaptureLists returns c without the elements that [Config.AddCapture] prepends to lists such as "transforms".
func (c Config) TrimCaptureLists() Config {
	config := maps.Clone(c)
	for name, prefix := range captureListPrefixes {
		if suffix, hasPrefix := strings.CutPrefix(c[name], prefix); hasPrefix && c.HasCapture() {
			config[name] = strings.TrimPrefix(suffix, ",")
		}
	}
	return config
}
