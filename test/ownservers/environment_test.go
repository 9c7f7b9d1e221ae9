package ownservers

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/test/testutil"
)

const workerKafkaUser = "connect-worker"

// environment is a set of secured servers. Only the administrator connections have more privileges than the guide grants.
type environment struct {
	*stack.Stack
	leakDetector    leakDetector
	guide           deploymentGuide
	rootDir, binDir string

	componentsMu     sync.Mutex
	customComponents []stack.Component

	postgresAddress, poolerAddress, brokerAddress, connectAddress string // host:port
	poolerSupportsPrepare                                         bool
	collectorURL                                                  string
	kafkaAdmin                                                    *kafkaadmin.Admin
}

// startEnvironment starts the servers, and creates roles and databases for each deployment in names.
func startEnvironment(t *testing.T, names ...string) *environment {
	e := &environment{leakDetector: leakDetector{secretsByUser: map[string]string{}, outputsBySource: map[string][]byte{}}}
	var err error
	e.rootDir, err = os.MkdirTemp("", "freshet-ownservers-") //nolint:usetesting // the logs must remain after a failure
	require.NoError(t, err)
	require.NoError(t, os.Chmod(e.rootDir, 0o755)) // PgBouncer runs as another user if the test runs as root
	e.binDir, e.guide = e.resolvePath("bin"), readDeploymentGuide(t).replaceStrings("/etc/secrets", e.resolvePath("secrets"))
	e.Stack, err = stack.StartStack(t.Context(), stack.Options{Dir: e.resolvePath("stack"), FreePorts: true, Only: []stack.Component{stack.WriteDB}})
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, component := range e.customComponents {
			require.NoError(t, e.KillComponent(component))
		}
		require.NoError(t, e.StopAllComponents())
		if t.Failed() {
			t.Log("The logs are in", e.Dir)
			return
		}
		require.NoError(t, os.RemoveAll(e.rootDir))
	})
	e.poolerAddress, e.brokerAddress, e.connectAddress = reserveAddress(t), reserveAddress(t), reserveAddress(t)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		spans, _ := io.ReadAll(r.Body)
		e.leakDetector.recordOutput("traces", spans)
	}))
	t.Cleanup(collector.Close)
	e.collectorURL = collector.URL

	buildResult := make(chan error, 1)
	go func() { buildResult <- testutil.BuildPrograms(testutil.ProjectRoot, e.binDir) }()
	e.issueCertificate(t)
	e.secureDatabases(t, names)
	e.startPooler(t)
	tools, err := stack.FindKafka(t.Context(), e.resolvePath("classes"))
	require.NoError(t, err)
	tools.Java = append(tools.Java, "-XX:TieredStopAtLevel=1") // reduces startup time
	e.startBroker(t, tools)
	e.startWorker(t, tools)
	require.NoError(t, <-buildResult)
	return e
}

func (e *environment) resolvePath(name string) string { return filepath.Join(e.rootDir, name) }

func (e *environment) writeFile(t *testing.T, name, text string) (path string) {
	path = e.resolvePath(name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (e *environment) readFile(t *testing.T, name string) string {
	text, err := os.ReadFile(e.resolvePath(name))
	require.NoError(t, err)
	return string(text)
}

func reserveAddress(t *testing.T) string {
	address, release, err := stack.ReserveAddress()
	t.Cleanup(release)
	require.NoError(t, err)
	return address
}

func (e *environment) startCustomComponent(t *testing.T, component stack.Component, definition stack.CustomComponent) {
	t.Helper()
	err := e.StartCustomComponent(t.Context(), component, definition)
	e.componentsMu.Lock()
	e.customComponents = append(e.customComponents, component)
	e.componentsMu.Unlock()
	require.NoError(t, err)
}

// issueCertificate creates one self-signed certificate for all servers.
func (e *environment) issueCertificate(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "127.0.0.1"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	public := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	e.writeFile(t, "ca.pem", public)
	e.writeFile(t, "server.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))+public)
}

// execAsSuperuser runs statements on database.
func (e *environment) execAsSuperuser(t *testing.T, database string, statements ...string) {
	t.Helper()
	db, err := pgx.Connect(t.Context(), strings.Replace(e.WriteDB, "/freshet?", "/"+database+"?", 1))
	require.NoError(t, err)
	defer db.Close(t.Context())
	for _, statement := range statements {
		_, err := db.Exec(t.Context(), statement)
		require.NoError(t, err)
	}
}

// secureDatabases requires TLS for every role except the superuser, and creates the roles and databases for names.
func (e *environment) secureDatabases(t *testing.T, names []string) {
	address, err := url.Parse(e.WriteDB)
	require.NoError(t, err)
	e.postgresAddress = address.Host
	e.execAsSuperuser(t, "postgres",
		// The server writes the file, since it accepts only a key that its own user owns.
		fmt.Sprintf(`copy (select string_to_table('%s', E'\n')) to program 'umask 077; cat > server.pem'`, e.readFile(t, "server.pem")),
		`copy (values ('host all freshet 127.0.0.1/32 scram-sha-256'), ('hostssl all all 127.0.0.1/32 scram-sha-256')) to program 'cat > pg_hba.conf'`,
		`alter system set ssl_cert_file = 'server.pem'`, `alter system set ssl_key_file = 'server.pem'`, `alter system set ssl = on`,
		`select pg_reload_conf()`,
		`drop role freshet_command, freshet_debezium, freshet_projector, freshet_monitor`, // created by the native stack
		`create role freshet_command; create role freshet_debezium; create role freshet_projector; create role freshet_query; create role freshet_monitor`)

	var logins strings.Builder
	for _, name := range names {
		statements := []string{e.guide.replaceStrings("shop", name).findCodeBlock(t, "-- For each deployment")}
		for _, roleSuffix := range []string{"owner", "command", "debezium", "projector", "query", "monitor"} {
			role := name + "_" + roleSuffix
			statements = append(statements, fmt.Sprintf("alter role %s password '%s'", role, e.leakDetector.getPassword(role)))
			if roleSuffix != "owner" { // as in a deployment that was set up for format version 1
				statements = append(statements, fmt.Sprintf("grant freshet_%s to %s", roleSuffix, role))
			}
			fmt.Fprintf(&logins, "%q %q\n", role, e.leakDetector.getPassword(role))
		}
		for _, database := range []string{name + "_write", name + "_read"} {
			statements = append(statements, fmt.Sprintf("create database %s owner %s_owner", database, name))
		}
		e.execAsSuperuser(t, "postgres", statements...)
	}
	e.writeFile(t, "userlist.txt", logins.String())
}

func (e *environment) startPooler(t *testing.T) {
	pooler, err := stack.FindPgBouncer(t.Context())
	require.NoError(t, err)
	versionCommand := exec.Command(pooler.Command[0], "--version")
	versionCommand.Env = pooler.Env
	version := testutil.MustRunCommand(t, versionCommand)
	var major, minor int
	_, err = fmt.Sscanf(version, "PgBouncer %d.%d", &major, &minor)
	require.NoError(t, err)
	t.Logf("PgBouncer %d.%d", major, minor)

	// server_round_robin changes a client's server connection whenever possible, which exposes any reliance on session state.
	settings := fmt.Sprintf(`
[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
pool_mode = transaction
server_round_robin = 1
max_client_conn = 500
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
client_tls_sslmode = require
client_tls_cert_file = %[4]s
client_tls_key_file = %[4]s
server_tls_sslmode = verify-ca
server_tls_ca_file = %s
`, parsePort(e.postgresAddress), parsePort(e.poolerAddress), e.resolvePath("userlist.txt"), e.resolvePath("server.pem"), e.resolvePath("ca.pem"))
	if e.poolerSupportsPrepare = slices.Compare([]int{major, minor}, []int{1, 21}) >= 0; e.poolerSupportsPrepare {
		settings += "max_prepared_statements = 200\n"
	}
	pooler.Command, pooler.Listen, pooler.Probe = append(pooler.Command, e.writeFile(t, "pgbouncer.ini", settings)), e.poolerAddress, "tcp://"+e.poolerAddress
	e.startCustomComponent(t, "pgbouncer", pooler)
}

func parsePort(address string) string { return address[strings.LastIndex(address, ":")+1:] }

// startBroker also opens an unauthenticated listener for the broker itself and for kafkaAdmin.
func (e *environment) startBroker(t *testing.T, tools stack.KafkaTools) {
	internal, controller := reserveAddress(t), reserveAddress(t)
	common, err := os.ReadFile(testutil.ProjectRoot + "/cmd/freshet/stack/kafka.properties")
	require.NoError(t, err)
	settings := e.writeFile(t, "kafka.properties", string(common)+fmt.Sprintf(`
listeners=SASL_SSL://%[1]s,PLAINTEXT://%[2]s,CONTROLLER://%[3]s
advertised.listeners=SASL_SSL://%[1]s,PLAINTEXT://%[2]s
listener.security.protocol.map=SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
controller.quorum.voters=1@%[3]s
log.dirs=kafka
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
ssl.keystore.type=PEM
ssl.keystore.location=%[4]s
`, e.brokerAddress, internal, controller, e.resolvePath("server.pem")))
	// At Kafka's default level, INFO, the worker logs every connector's configuration.
	e.writeFile(t, "stack/run/log4j2.properties", strings.Replace(connect.LogProperties, "level=WARN", "level=INFO", 1))

	format := exec.Command(tools.Java[0], slices.Concat(tools.Java[1:], []string{"kafka.tools.StorageTool", "format", "-t", "0123456789012345678901", "-c", settings})...)
	format.Dir = e.Dir
	testutil.MustRunCommand(t, format)
	e.startCustomComponent(t, stack.Kafka, stack.CustomComponent{Command: slices.Concat(tools.Java, []string{"kafka.Kafka", settings}), Listen: e.brokerAddress, Probe: "tcp://" + e.brokerAddress})
	e.kafkaAdmin, err = kafkaadmin.NewAdmin(map[string]string{"bootstrap.servers": internal}, "")
	require.NoError(t, err)
	t.Cleanup(e.kafkaAdmin.Close)
}

// createUsersAndACLs creates acls and SCRAM credentials for their principals.
func (e *environment) createUsersAndACLs(t *testing.T, acls kafka.ACLBindings) {
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	var users []kafka.UserScramCredentialUpsertion
	for _, acl := range acls {
		user := strings.TrimPrefix(acl.Principal, "User:")
		if !slices.ContainsFunc(users, func(u kafka.UserScramCredentialUpsertion) bool { return u.User == user }) {
			users = append(users, kafka.UserScramCredentialUpsertion{
				User: user, Password: []byte(e.leakDetector.getPassword(user)), ScramCredentialInfo: kafka.ScramCredentialInfo{Mechanism: kafka.ScramMechanismSHA512, Iterations: 4096},
			})
		}
	}
	_, err := e.kafkaAdmin.AlterUserScramCredentials(ctx, users, nil)
	require.NoError(t, err)
	_, err = e.kafkaAdmin.CreateACLs(ctx, acls)
	require.NoError(t, err)
}

func (e *environment) formatJAASConfig(user string) string {
	return fmt.Sprintf(`org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;`, user, e.leakDetector.getPassword(user))
}

// startWorker starts a generic Connect worker: Kafka's defaults, JSON converters, and the settings from the guide.
func (e *environment) startWorker(t *testing.T, tools stack.KafkaTools) {
	e.createUsersAndACLs(t, slices.Concat(newAllowACLs(t, workerKafkaUser, "topic", "connect-*", "All"), newAllowACLs(t, workerKafkaUser, "group", "connect", "Read")))
	settings := e.guide.findCodeBlock(t, "# Passwords come from") + fmt.Sprintf(`
bootstrap.servers=%s
listeners=http://%s
plugin.path=%s
plugin.discovery=service_load
rest.extension.classes=BasicAuth
group.id=connect
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
config.storage.topic=connect-config
config.storage.replication.factor=1
offset.storage.topic=connect-offset
offset.storage.replication.factor=1
offset.storage.partitions=1
status.storage.topic=connect-status
status.storage.replication.factor=1
status.storage.partitions=1
`, e.brokerAddress, e.connectAddress, tools.PluginPath)
	formatLoginSettings := func(prefix string) string {
		return fmt.Sprintf(`
%[1]ssecurity.protocol=SASL_SSL
%[1]ssasl.mechanism=SCRAM-SHA-512
%[1]ssasl.jaas.config=%[2]s
%[1]sssl.truststore.type=PEM
%[1]sssl.truststore.location=%[3]s
`, prefix, e.formatJAASConfig(workerKafkaUser), e.resolvePath("ca.pem"))
	}
	settings += formatLoginSettings("") + formatLoginSettings("producer.")
	require.NoError(t, os.MkdirAll(e.resolvePath("secrets"), 0o755))
	compile := exec.Command(tools.Java[0], slices.Concat(tools.Java[1:], []string{"com.sun.tools.javac.Main", "-proc:none", "-d", e.resolvePath("classes"), "testdata/BasicAuth.java"})...)
	testutil.MustRunCommand(t, compile)
	authorization := "Basic " + base64.StdEncoding.EncodeToString([]byte("operator:"+e.leakDetector.getPassword("operator")))
	e.startCustomComponent(t, stack.Connect, stack.CustomComponent{
		Command: slices.Concat(tools.Java, []string{"org.apache.kafka.connect.cli.ConnectDistributed", e.writeFile(t, "worker.properties", settings)}),
		Env:     []string{connect.PasswordVariable + "=" + e.leakDetector.getPassword("desk_debezium"), "EXPECTED_AUTHORIZATION=" + authorization},
		Listen:  e.connectAddress, Probe: e.formatConnectURL() + "/health",
	})
}

func (e *environment) formatConnectURL() string {
	return (&url.URL{Scheme: "http", User: url.UserPassword("operator", e.leakDetector.getPassword("operator")), Host: e.connectAddress}).String()
}
