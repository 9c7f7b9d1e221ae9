package connect_test

import (
	"strings"
	"testing"

	"freshet.test/freshet/connect"
)

func TestConfigCopiesAddressWithoutCredentials(t *testing.T) {
	config, err := connect.NewConfig("shop", "postgres://owner:hunter2@db.example:6543/sales")
	if err != nil {
		t.Fatal(err)
	}
	for name, expected := range map[string]string{
		"database.hostname": "db.example",
		"database.port":     "6543",
		"database.dbname":   "sales",
		"database.user":     "freshet_debezium",
		"database.password": "${env:" + connect.PasswordVariable + "}",
		"slot.name":         "shop_freshet_outbox",

		"transforms.outbox.route.topic.replacement": "shop.outbox.event.${routedByValue}",
	} {
		if config[name] != expected {
			t.Errorf("%s = %q, expected %q", name, config[name], expected)
		}
	}
}

func TestConfigPreservesSSLMode(t *testing.T) {
	for _, mode := range []string{"disable", "prefer", "require", "verify-ca", "verify-full"} {
		config, err := connect.NewConfig("", "host=db.example dbname=sales sslmode="+mode)
		if err != nil || config["database.sslmode"] != mode {
			t.Errorf("sslmode=%s became %q, %v", mode, config["database.sslmode"], err)
		}
	}
}

func TestErrorsOmitPassword(t *testing.T) {
	_, badDatabase := connect.NewConfig("", "postgres://owner:hunter2@db.example:port/sales")
	_, badConnect := connect.NewClient("http://admin:hunter2@connect.example:port", "")
	_, inPath := connect.NewClient("http://admin:12/hunter2@connect.example", "")
	_, inQuery := connect.NewClient("http://admin:12?hunter2@connect.example", "")
	for _, err := range []error{badDatabase, badConnect, inPath, inQuery} {
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("actual %v, expected an error without the password", err)
		}
	}
}
