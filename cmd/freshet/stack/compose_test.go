package stack

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"freshet.test/freshet/connect"
)

const projectRoot = "../../.."

type composeFile struct {
	Services map[Component]struct {
		Image       string
		Command     []string
		Entrypoint  []string
		Environment map[string]string
		Ports       []string
		Profiles    []string
		Volumes     []string
		Configs     []struct{ Source, Target string }
		Healthcheck struct{ Test []string }
	}
	Configs map[string]struct{ File, Content string }
}

func readCompose(t *testing.T) (compose composeFile) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(projectRoot, "compose.yaml"))
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &compose))
	return compose
}

// readMountedConfigs returns the concatenated config files of a service.
func (c composeFile) readMountedConfigs(t *testing.T, component Component) (text string) {
	t.Helper()
	for _, mount := range c.Services[component].Configs {
		config := c.Configs[mount.Source]
		text += config.Content
		if config.File != "" {
			content, err := os.ReadFile(filepath.Join(projectRoot, config.File))
			require.NoError(t, err)
			text += string(content)
		}
	}
	return text
}

func TestComposeSharesTheNativeSettings(t *testing.T) {
	compose := readCompose(t)
	for component, settings := range map[Component]string{
		WriteDB: postgresConf, ReadDB: postgresConf, Kafka: kafkaProperties, Connect: connect.WorkerProperties,
	} {
		if !strings.Contains(compose.readMountedConfigs(t, component), settings) {
			t.Errorf("%s does not mount the native stack's settings", component)
		}
		service := compose.Services[component]
		added := slices.Concat(service.Command, service.Entrypoint)
		for name := range service.Environment {
			added = append(added, strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(name, "KAFKA_"), "_", "."))+"=")
		}
		for _, match := range regexp.MustCompile(`(?m)^([a-z][\w.]+) ?=`).FindAllStringSubmatch(settings, -1) {
			if strings.Contains("\n"+strings.Join(added, "\n"), "\n"+match[1]+"=") {
				t.Errorf("%s overrides the shared setting %s", component, match[1])
			}
		}
	}
	for component, roles := range databaseRoles {
		for r, attributes := range roles {
			if expected := fmt.Sprintf("create role %s %s password", r, attributes); !strings.Contains(compose.readMountedConfigs(t, component), expected) {
				t.Errorf("%s lacks %q", component, expected)
			}
		}
	}
	for component, property := range map[Component]string{Kafka: "kafka.version", Connect: "debezium.version"} {
		_, tag, _ := strings.Cut(compose.Services[component].Image, ":")
		if !strings.Contains(connect.POM, "<"+property+">"+tag+"<") {
			t.Errorf("%s's image has the version %s, which is not the POM's %s", component, tag, property)
		}
	}
}

func TestComposePublishesTheNativePortsOnLoopback(t *testing.T) {
	compose := readCompose(t)
	for component, port := range defaultPorts {
		if component == Jaeger {
			component = jaegerProxy
		}
		service := compose.Services[component]
		if expected := fmt.Sprintf("%s:%d:", loopback, port); len(service.Ports) != 1 || !strings.HasPrefix(service.Ports[0], expected) {
			t.Errorf("%s publishes %v, expected %s", component, service.Ports, expected)
		}
		if len(service.Healthcheck.Test) == 0 {
			t.Errorf("%s has no health check", component)
		}
	}
	for component, service := range compose.Services {
		_, native := defaultPorts[Component(strings.TrimSuffix(string(component), "-proxy"))]
		for _, port := range service.Ports {
			if !native && len(service.Profiles) == 0 || !strings.HasPrefix(port, loopback+":") {
				t.Errorf("%s publishes %s", component, port)
			}
		}
	}
}

func TestComposeChecksTheHostOnEveryPublishedHTTPPort(t *testing.T) {
	compose := readCompose(t)
	for component, service := range compose.Services {
		environment := service.Environment
		switch {
		case len(service.Ports) == 0 && environment["FRESHET_LISTEN"] == "", component.isDatabase(), component == Kafka:
		case environment["FRESHET_ALLOWED_HOSTS"] != "", environment["GF_SERVER_ENFORCE_DOMAIN"] == "true":
		case strings.Contains(compose.readMountedConfigs(t, component), "class NoWebPages"):
		default:
			t.Errorf("%s accepts any Host", component)
		}
	}
	for _, client := range []Component{Monitor, "migrate"} {
		for variable, server := range map[string]Component{"FRESHET_COMMAND_URL": Commandsvc, "FRESHET_QUERY_URL": Queryapi} {
			allowedHosts := strings.Split(compose.Services[server].Environment["FRESHET_ALLOWED_HOSTS"], ",")
			if url := compose.Services[client].Environment[variable]; url != "http://"+string(server)+":8080" || !slices.Contains(allowedHosts, string(server)) {
				t.Errorf("%s has %s=%q, and %s allows the hosts %q", client, variable, url, server, allowedHosts)
			}
		}
	}
}

func TestComposeProfileConnectsGrafanaToEveryService(t *testing.T) {
	compose := readCompose(t)
	// decodeConfig decodes the config file that component mounts at path, and fails if there is none.
	decodeConfig := func(component Component, path string, target any) {
		t.Helper()
		for _, mount := range compose.Services[component].Configs {
			if mount.Target == path {
				text, err := os.ReadFile(filepath.Join(projectRoot, compose.Configs[mount.Source].File))
				require.NoError(t, err)
				require.NoError(t, yaml.Unmarshal(text, target))
				return
			}
		}
		t.Fatalf("%s has no %s", component, path)
	}

	var prometheus struct {
		Rules []string `yaml:"rule_files"`
		Jobs  []struct {
			DNS []struct {
				Names []Component
				Port  int
			} `yaml:"dns_sd_configs"`
		} `yaml:"scrape_configs"`
	}
	config := strings.TrimPrefix(compose.Services["prometheus"].Command[0], "--config.file=")
	decodeConfig("prometheus", config, &prometheus)
	decodeConfig("prometheus", filepath.Join(filepath.Dir(config), prometheus.Rules[0]), new(any))
	scraped := map[Component]string{}
	for _, job := range prometheus.Jobs {
		scraped[job.DNS[0].Names[0]] = fmt.Sprint("0.0.0.0:", job.DNS[0].Port)
	}
	for component, service := range compose.Services {
		if listens := service.Environment["FRESHET_LISTEN"]; scraped[component] != listens && !slices.Contains(service.Command, "proxy") {
			t.Errorf("%s listens on %q, and is scraped at %q", component, listens, scraped[component])
		}
	}

	var grafana struct {
		Datasources []struct{ URL string }
		Providers   []struct{ Options struct{ Path string } }
	}
	decodeConfig("grafana", "/etc/grafana/provisioning/datasources/freshet.yaml", &grafana)
	decodeConfig("grafana", "/etc/grafana/provisioning/dashboards/freshet.yaml", &grafana)
	decodeConfig("grafana", grafana.Providers[0].Options.Path+"/dashboard.json", new(any))
	decodeConfig("grafana", compose.Services["grafana"].Environment["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"], new(any))
	if actual := grafana.Datasources[0].URL; actual != "http://prometheus:9090" {
		t.Errorf("Grafana's data source is %s", actual)
	}
}

func TestComposeGivesEachServiceOnlyItsOwnPassword(t *testing.T) {
	compose := readCompose(t)
	for component, r := range map[Component]role{Commandsvc: commandRole, Connect: debeziumRole, Projector: projectorRole, Queryapi: queryRole, Monitor: monitorRole} {
		volumes := compose.Services[component].Volumes
		if len(volumes) != 1 {
			t.Fatalf("%s mounts %v", component, volumes)
		}
		volume, _, _ := strings.Cut(volumes[0], ":")
		if !slices.Contains(compose.Services["passwords"].Volumes, volume+":/secrets/"+string(r)) {
			t.Errorf("%s mounts %s, which is not the password of %s", component, volume, r)
		}
	}
}
