package monitor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/monitor/audit"
	"freshet.test/freshet/service"
)

// DefaultStaleAfter is the freshness window if FRESHET_STALE_AFTER is not set.
const DefaultStaleAfter = 5 * time.Second

// Pipeline has a client for every stage. The clients connect lazily, so no server needs to be running.
type Pipeline struct {
	audit.Databases
	Name      event.Deployment
	Kafka     *kafkaadmin.Admin
	Connector *connect.Client
	// DataDirectories lists the data directories of the servers that run on this machine.
	DataDirectories map[Stage][]string

	apiEndpoints []apiEndpoint
	startCommand provision.StartCommand
	directory    provision.StackDirectory
}

// OpenPipeline creates the clients. Its error lists every invalid setting in servers.
func OpenPipeline(ctx context.Context, servers provision.Servers) (*Pipeline, error) {
	p := &Pipeline{Name: servers.Name, startCommand: servers.StartCommand, directory: servers.Directory}
	var writeErr, readErr, kafkaErr, connectErr, apiErr error
	if p.Write, writeErr = service.Database(servers.WriteDB).OpenWithFixedSettings(ctx); writeErr != nil {
		writeErr = fmt.Errorf("FRESHET_WRITE_DB: %w", writeErr)
	}
	if p.Read, readErr = service.Database(servers.ReadDB).OpenWithFixedSettings(ctx); readErr != nil {
		readErr = fmt.Errorf("FRESHET_READ_DB: %w", readErr)
	}
	p.Kafka, kafkaErr = kafkaadmin.NewAdmin(servers.Kafka, servers.Name)
	p.Connector, connectErr = servers.NewConnectorClient()
	p.apiEndpoints, apiErr = parseAPIEndpoints(servers)
	if err := errors.Join(writeErr, readErr, kafkaErr, connectErr, apiErr); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Close closes the database pools and the Kafka client.
func (p *Pipeline) Close() {
	if p.Write != nil {
		p.Write.Close()
	}
	if p.Read != nil {
		p.Read.Close()
	}
	if p.Kafka != nil {
		p.Kafka.Close()
	}
}
