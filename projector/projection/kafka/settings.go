package kafka

import (
	"errors"

	"freshet.test/freshet/internal/kafkaadmin"
)

// CheckSettings returns every error in what would be [Config.Settings], under the name of its FRESHET_KAFKA_*
// variable. A main calls it from its Validate method, so that these are listed with the errors in its other settings.
func CheckSettings(settings map[string]string) error {
	var missing error
	if settings["bootstrap.servers"] == "" {
		missing = errors.New("FRESHET_KAFKA_BOOTSTRAP_SERVERS is not set")
	}
	return errors.Join(missing, kafkaadmin.CheckSettings(settings))
}
