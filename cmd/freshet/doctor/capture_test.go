package doctor

import (
	"testing"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/writedb"
)

func TestChangedCaptureSettingFails(t *testing.T) {
	config, err := connect.Config{"topic.prefix": "shop", "transforms": "outbox", "table.include.list": "public.outbox"}.AddCapture("")
	require.NoError(t, err)
	c := checker{connectorConfig: config}
	require.Equal(t, OK, c.checkCaptureSettings(true).result)
	require.Equal(t, Warn, c.checkCaptureSettings(false).result)

	config["provide.transaction.metadata"], config["table.include.list"] = "false", "public.outbox"
	expected := newFailure("freshet connector apply", "these differ from what SQL projections need: provide.transaction.metadata, table.include.list")
	require.Equal(t, expected, c.checkCaptureSettings(true))
}

func TestLongRetentionOfCapturedRowsWarns(t *testing.T) {
	topic := kafkaadmin.ListTopicSpecifications("", []writedb.AggregateType{{Name: event.RowsType, Partitions: 1}})[0]
	for name, value := range map[string]string{"retention.ms": "-1", "segment.ms": "604800000"} {
		actual := checkTopicSettings(topic, map[string]kafka.ConfigEntryResult{name: {Value: value}})
		require.Equal(t, Warn, actual.result)
		require.Contains(t, actual.fix, name+"="+topic.Config[name])
	}
}
