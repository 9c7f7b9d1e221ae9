package provision

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/sql"
)

// Script is a first migration as text, for an operator to apply manually. [MigrateDeployment] can update the result.
type Script struct {
	WriteDB, ReadDB string // SQL
	Topics          string // one topic per line
	Connector       string // JSON
}

// NewScript returns the script for plan without contacting any server.
func NewScript(servers Servers, plan Plan) (script Script, err error) {
	if err := errors.Join(servers.Name.Validate(), plan.validateFields()); err != nil {
		return Script{}, err
	}
	// Without a server, an omitted --aggregate cannot be told from a deployment that has none.
	if len(plan.Aggregates) == 0 && !plan.SQLProjections {
		return Script{}, errors.New("a first migration needs an aggregate type; name yours, as in `freshet migrate --aggregate order`, or use --sql-projections")
	}
	types := selectRowsType(plan.appendNewTypes(nil), plan.SQLProjections)
	script.WriteDB = sql.Outbox.ForDeployment(string(servers.Name)).Script() + servers.formatBindWriteDBScript()
	script.ReadDB = sql.Engine.ForDeployment(string(servers.Name)).Script()
	for _, t := range types {
		script.WriteDB += fmt.Sprintf("select freshet.register_aggregate_type('%s', %d);\n", t.Name, t.Partitions)
	}
	script.WriteDB, script.ReadDB = wrapInTransaction(script.WriteDB), wrapInTransaction(script.ReadDB)
	for _, topic := range kafkaadmin.ListTopicSpecifications(servers.Name, types) {
		script.Topics += fmt.Sprintf("--topic %s --partitions %d", topic.Topic, topic.NumPartitions)
		for _, name := range slices.Sorted(maps.Keys(topic.Config)) {
			script.Topics += fmt.Sprintf(" --config %s=%s", name, topic.Config[name])
		}
		script.Topics += "\n"
	}

	servers.WriteDB = cmp.Or(servers.WriteDB, "postgres://WRITE-DB-HOST:5432/DATABASE")
	config, err := servers.buildConnectorConfig(plan.Connector, slices.ContainsFunc(types, IsRowsType))
	if err != nil {
		return Script{}, err
	}
	text, err := json.MarshalIndent(config, "", "  ")
	script.Connector = string(text) + "\n"
	return script, err
}

func wrapInTransaction(sql string) string { return "begin;\n" + sql + "commit;\n" }

func (s Script) String() string {
	return "-- ==== 1. Kafka: kafka-topics.sh --create, with each of these lines\n" + s.Topics +
		"\n-- ==== 2. The write database, as its owner\n" + s.WriteDB +
		"\n-- ==== 3. The read database, as its owner\n" + s.ReadDB +
		"\n-- ==== 4. Kafka Connect: PUT /connectors/NAME/config\n" + s.Connector
}
