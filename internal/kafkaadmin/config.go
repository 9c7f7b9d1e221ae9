package kafkaadmin

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
)

// BuildConfig returns librdkafka's configuration. The user's settings override clientDefaults, which override Freshet's defaults.
func BuildConfig(settings map[string]string, clientDefaults kafka.ConfigMap) kafka.ConfigMap {
	config := kafka.ConfigMap{"client.id": "freshet", "reconnect.backoff.max.ms": 1000, "go.logs.channel.enable": true}
	maps.Copy(config, clientDefaults)
	for name, value := range settings {
		config[name] = value
	}
	return config
}

var propertyNamePattern = regexp.MustCompile(`(?i)property:? "([^"]+)"`)

// CheckSettings returns an error for each setting that librdkafka rejects, with its environment variable and without its value. It
// opens no connection.
func CheckSettings(settings map[string]string) error {
	settings = maps.Clone(settings)
	delete(settings, "bootstrap.servers")
	delete(settings, "metadata.broker.list")
	var errs []error
	for { // librdkafka reports only the first invalid setting
		config := BuildConfig(settings, kafka.ConfigMap{"log_level": 0})
		producer, err := kafka.NewProducer(&config)
		if err == nil {
			producer.Close()
			return errors.Join(errs...)
		}
		var name string
		if match := propertyNamePattern.FindStringSubmatch(err.Error()); match != nil {
			name = match[1]
		}
		if _, isSet := settings[name]; !isSet { // an invalid combination of settings
			return errors.Join(append(errs, fmt.Errorf("FRESHET_KAFKA_*: %w", err))...)
		}
		reason := "has a value that librdkafka does not take for " + name
		if strings.HasPrefix(err.Error(), "No such") {
			reason = "is not known: librdkafka has no setting " + name
		}
		errs = append(errs, fmt.Errorf("FRESHET_KAFKA_%s %s", strings.ToUpper(strings.ReplaceAll(name, ".", "_")), reason))
		delete(settings, name)
	}
}
