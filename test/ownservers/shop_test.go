package ownservers

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

// shop is the order service. Its team has no administrative access: administrators apply the output of "migrate --print".
type shop struct {
	*deployment
	commandURL, queryURL string
}

func testShop(t *testing.T, env *environment) {
	s := &shop{deployment: env.newDeployment(t, "shop", "shop-connector")}
	s.connectorOverrides = strings.Fields(s.guide.findCodeBlock(t, "database.user="))
	s.writeFile(t, "secrets/shop/password", s.leakDetector.getPassword("shop_debezium"))
	s.writeFile(t, "secrets/shop/jaas", s.formatJAASConfig("shop-connector"))
	s.writeFile(t, "secrets/shop/ca.pem", s.readFile(t, "ca.pem"))

	s.applyPrintedMigration(t)
	s.runCommand(t, s.buildVariables(s.formatPooledURL, "owner", "nobody"), "commandsvc migrate")
	s.runCommand(t, s.getOwnerVariables(), "commandsvc migrate") // would block if a pooled connection still held the migration lock
	s.commandURL = s.startService(t, "commandsvc", s.buildVariables(s.formatPooledURL, "command", "nobody"), "commandsvc")
	s.queryURL = s.startService(t, "queryapi", s.buildVariables(s.formatPooledURL, "query", "nobody"), "queryapi")
	projectorURL := s.startService(t, "projector", s.getProjectorVariables(), "projector")
	monitorURL := s.startService(t, "monitor", s.getMonitorVariables(), "freshet monitor")
	s.waitUntilHealthy(t)

	testutil.RunStep(t, "token reads return new orders, and Fresh-As-Of advances", func(t *testing.T) {
		s.runCommand(t, nil, "freshet load --orders 1000 --url "+s.commandURL+" --query-url "+s.queryURL)
		s.placeAndReadOrder(t, "first")
		testutil.WaitUntil(t, func() error {
			if !s.leakDetector.hasOutput("traces", "process order") {
				return errors.New("the collector has received no span from the projector")
			}
			return nil
		})
	})
	testutil.RunStep(t, "rebuild and verify", func(t *testing.T) {
		s.runCommand(t, s.getProjectorVariables(), "freshet rebuild orders")
		s.placeAndReadOrder(t, "rebuilt")
		s.runCommand(t, s.getProjectorVariables(), "freshet verify")
		s.runCommand(t, s.getMonitorVariables(), "freshet explain order rebuilt")
		for _, command := range []string{"explain order rebuilt", "projection list", "dlq list"} {
			s.runCommand(t, s.getOwnerVariables(), "freshet "+command)
		}
	})
	t.Run("misconfigurations are reported", s.testMisconfigurations)
	if !s.poolerSupportsPrepare { // later PgBouncer versions forward replication connections
		testutil.RunStep(t, "connector apply rejects a connection through PgBouncer", s.testPooledConnector)
	}
	if *withChaos {
		testutil.RunStep(t, "the monitor may recreate a topic", func(t *testing.T) {
			_, err := s.kafkaAdmin.DeleteTopics(t.Context(), []string{"shop.outbox.event.order"})
			require.NoError(t, err)
			s.placeAndReadOrder(t, "without-a-topic")
		})
		testutil.RunStep(t, "the monitor may drop a lost slot", func(t *testing.T) {
			s.runCommand(t, s.getMonitorVariables(), "freshet connector pause")
			s.execAsSuperuser(t, "shop_write", "alter system set max_slot_wal_keep_size = 0", "select pg_reload_conf()")
			testutil.WaitUntil(t, func() error {
				s.execAsSuperuser(t, "shop_write", "select pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()", "checkpoint")
				if log, err := os.ReadFile(s.GetLogPath("shop-monitor")); err != nil || !regexp.MustCompile(`"remediation succeeded".*"drop-slot"`).Match(log) {
					return errors.Join(err, errors.New("the monitor has dropped no slot"))
				}
				return nil
			})
			s.execAsSuperuser(t, "shop_write", "alter system reset max_slot_wal_keep_size", "select pg_reload_conf()")
			s.runCommand(t, s.getMonitorVariables(), "freshet connector resume")
			s.placeAndReadOrder(t, "without-a-slot")
		})
	}

	s.fetchConnectorResources(t)
	for _, address := range []string{s.commandURL + "/metrics", s.queryURL + "/metrics", projectorURL + "/metrics", monitorURL + "/metrics", monitorURL + "/v1/status"} {
		_, _, err := s.sendRequest(http.MethodGet, address, "")
		require.NoError(t, err)
	}
}

func (s *shop) applyPrintedMigration(t *testing.T) {
	printMigration := func(section string) string {
		return s.runCommand(t, s.buildVariables(s.formatDirectURL, "monitor", "migrate"), "freshet migrate --print --aggregate order --partitions 2 --only "+section)
	}
	for line := range strings.Lines(printMigration("topics")) {
		words := strings.Fields(line) // --topic NAME --partitions N --config NAME=VALUE ...
		partitions, err := strconv.Atoi(words[3])
		require.NoError(t, err)
		topic := kafka.TopicSpecification{Topic: words[1], NumPartitions: partitions, Config: map[string]string{}}
		for _, word := range words {
			if name, value, ok := strings.Cut(word, "="); ok {
				topic.Config[name] = value
			}
		}
		_, err = s.kafkaAdmin.AdminClient.CreateTopics(t.Context(), []kafka.TopicSpecification{topic})
		require.NoError(t, err)
	}
	s.execAsSuperuser(t, "shop_write", "set role shop_owner", printMigration("write-db"))
	s.execAsSuperuser(t, "shop_read", "set role shop_owner", printMigration("read-db"))
	config := printMigration("connector")
	testutil.WaitUntil(t, func() error { // the other deployment may be causing a rebalance
		_, _, err := s.sendRequest(http.MethodPut, s.formatConnectURL()+"/connectors/shop-freshet-outbox/config", config)
		return err
	})
}

func (s *shop) placeAndReadOrder(t *testing.T, id string) {
	t.Helper()
	_, responseBody, err := s.sendRequest(http.MethodPost, s.commandURL+"/v1/orders",
		fmt.Sprintf(`{"orderId": %q, "currency": "GBP", "lines": [{"sku": "mug", "name": "Blue mug", "quantity": 2, "unitPrice": 850}]}`, id))
	require.NoError(t, err)
	placedAt := time.Now()
	var receipt struct{ Token string }
	require.NoError(t, json.Unmarshal([]byte(responseBody), &receipt))
	for _, query := range []string{"/v1/orders/" + id + "?", "/v1/orders?q=blue+mug&sku=mug&limit=1&"} {
		if _, responseBody, err := s.sendRequest(http.MethodGet, s.queryURL+query+"token="+receipt.Token, ""); err != nil || !strings.Contains(responseBody, `"orderId":"`+id+`"`) {
			t.Fatalf("%s: got %s, %v", query, responseBody, err)
		}
	}
	testutil.WaitUntil(t, func() error {
		header, _, err := s.sendRequest(http.MethodGet, s.queryURL+"/v1/reports/top-products?currency=GBP", "")
		require.NoError(t, err)
		if asOf, err := time.Parse(time.RFC3339, header.Get("Fresh-As-Of")); err != nil || asOf.Before(placedAt) {
			return fmt.Errorf("Fresh-As-Of is still %q", header.Get("Fresh-As-Of"))
		}
		return nil
	})
}

// PgBouncer rejects the connector's startup options, so Connect's validation fails and the old configuration stays.
func (s *shop) testPooledConnector(t *testing.T) {
	_, failure := s.tryRunCommand(s.getOwnerVariables(), "freshet connector apply --set database.port="+parsePort(s.poolerAddress))
	require.ErrorContains(t, failure, "must bypass PgBouncer")
	s.placeAndReadOrder(t, "still-direct")
}

// testMisconfigurations includes its wrong passwords in the leak check, since one may be valid for another account.
func (s *shop) testMisconfigurations(t *testing.T) {
	wrongPassword := s.leakDetector.getPassword("misconfigured")
	replacePassword := func(address, user string) string {
		return strings.Replace(address, url.QueryEscape(s.leakDetector.getPassword(user)), url.QueryEscape(wrongPassword), 1)
	}
	s.writeFile(t, "secrets/shop/wrong", wrongPassword)
	badLogins := []string{
		"FRESHET_WRITE_DB=" + replacePassword(s.formatDirectURL("owner", "write"), "shop_owner"), "FRESHET_READ_DB=" + replacePassword(s.formatPooledURL("owner", "read"), "shop_owner"),
		"FRESHET_KAFKA_SASL_PASSWORD=" + wrongPassword, "FRESHET_CONNECT_URL=" + replacePassword(s.formatConnectURL(), "operator"),
	}
	// With an unescaped / in the password, the user and the password's prefix parse as host:port. These use the test server's.
	unescaped := []string{
		fmt.Sprintf("FRESHET_WRITE_DB=postgres://%s/%s@%[1]s/shop_write", s.postgresAddress, wrongPassword),
		fmt.Sprintf("FRESHET_CONNECT_URL=http://%s/%s@%[1]s", s.connectAddress, wrongPassword),
	}
	type misconfiguration struct {
		commandLine     string
		env, substrings []string
	}
	misconfigurations := []misconfiguration{
		{"freshet doctor", badLogins, []string{"password authentication failed", "SASL authentication failed", "SASL authentication error", "needs the right user and password"}},
		{"freshet status", badLogins, []string{"write-db"}},
		{"freshet migrate", badLogins[:1], []string{"password authentication failed"}},
		{"freshet doctor", unescaped, []string{"FRESHET_WRITE_DB", "FRESHET_CONNECT_URL"}},
		{"freshet migrate", unescaped[:1], []string{"%2F"}},
		{"commandsvc migrate", unescaped[:1], []string{"%2F"}},
		{"freshet doctor", []string{"FRESHET_KAFKA_SASL_JAAS_CONFIG=" + s.formatJAASConfig("misconfigured")}, []string{"JAAS"}},
		{"freshet doctor", []string{"FRESHET_KAFKA_SSL_CA_LOCATION=" + s.resolvePath("secrets")}, []string{"certificate verify failed"}},
		{"freshet doctor", []string{"FRESHET_NAME=desk"}, []string{"this user may not describe it"}},
		{"freshet connector reset", s.getMonitorVariables(), []string{"REPLICATION"}},
		{"freshet connector apply --set database.password=${dir:" + s.resolvePath("secrets/shop") + ":wrong}", nil, []string{"password authentication failed"}},
		{"freshet connector apply --set database.password=${vault:shop}", nil, []string{"config provider"}},
		{"freshet connector apply --set database.sslrootcert=" + s.resolvePath("missing.pem"), nil, []string{"a file that the worker has"}},
		{"freshet connector apply --set producer.override.acks=1", nil, []string{"producer.override.acks", "override.policy"}},
	}
	if !s.poolerSupportsPrepare {
		preparedStatementURL := strings.TrimSuffix(s.formatPooledURL("owner", "read"), "&default_query_exec_mode=cache_describe")
		misconfigurations = append(misconfigurations, misconfiguration{"freshet doctor", []string{"FRESHET_READ_DB=" + preparedStatementURL}, []string{"default_query_exec_mode"}})
	}
	var commands sync.WaitGroup // concurrent, since some wait for a timeout
	for _, m := range misconfigurations {
		commands.Go(func() {
			s.expectCommandFailure(t, s.getOwnerVariables().withOverrides(m.env...), m.commandLine, m.substrings...)
		})
	}
	defer commands.Wait()
	for _, service := range []string{"commandsvc", "queryapi", "projector", "freshet monitor"} {
		address := s.startService(t, "unauthenticated-"+strings.TrimPrefix(service, "freshet "), s.getOwnerVariables().withOverrides(badLogins...), service)
		if _, _, err := s.sendRequest(http.MethodGet, address+"/readyz", ""); err == nil {
			t.Errorf("%s is ready without a database", service)
		}
	}
}
