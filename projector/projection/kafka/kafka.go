package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/monitor/audit"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/fold"
	"freshet.test/freshet/projector/internal/runner"
	"freshet.test/freshet/projector/internal/supervisor"
	"freshet.test/freshet/projector/projection"
)

// Config says where a [Projector] reads and writes.
type Config struct {
	// ReadDB holds the read models. Allow each projection 16 connections, for a rebuild under a backlog.
	ReadDB *pgxpool.Pool
	// WriteDB is read to build, verify and repair. While no monitor audits, the projector also prunes and resends the
	// outbox through it, unless it is read-only. Events flow while it is down.
	WriteDB *pgxpool.Pool
	// Settings are librdkafka's. Only bootstrap.servers is required.
	Settings map[string]string
	// Deployment prefixes topics and groups. The default is no prefix.
	Deployment event.Deployment
}

// Projector runs its projections, and the SQL projections that the write database defines.
type Projector struct {
	admin          *kafkaadmin.Admin
	runners        []*runner.Runner
	auditor        *audit.Auditor
	sqlProjections *supervisor.Supervisor
}

// New returns a projector that has not started, or all the errors in its settings and projections.
func New(config Config, projections ...projection.Projection) (*Projector, error) {
	admin, err := kafkaadmin.NewAdmin(config.Settings, config.Deployment)
	validationErrors := []error{err, config.Deployment.Validate()}
	if config.ReadDB == nil || config.WriteDB == nil {
		validationErrors = append(validationErrors, errors.New("both ReadDB and WriteDB are required"))
	}
	p, names := &Projector{admin: admin, auditor: newAuditor(config)}, map[string]bool{}
	for _, given := range projections {
		definition, err := fold.NewProjection(given.Spec())
		if err == nil {
			p.runners = append(p.runners, runner.NewRunner(definition, config.ReadDB, config.WriteDB, client{config, admin}))
		}
		if names[given.Name] {
			err = errors.Join(err, errors.New("it is listed twice"))
		}
		names[given.Name] = true
		validationErrors = append(validationErrors, addProjectionName(given.Name, err))
	}
	if err := errors.Join(validationErrors...); err != nil {
		if admin != nil {
			admin.Close()
		}
		return nil, err
	}
	p.sqlProjections = &supervisor.Supervisor{
		ReadDB: config.ReadDB, WriteDB: config.WriteDB, Kafka: client{config, admin}, GoProjections: slices.Collect(maps.Keys(names)),
	}
	return p, nil
}

// Run projects until ctx ends, and then returns nil. It retries through any outage of the databases or the broker, and fails
// only with a [projection.ErrDefinition]. Call it once.
func (p *Projector) Run(ctx context.Context) error {
	defer p.admin.Close()
	running, ctx := errgroup.WithContext(ctx)
	for _, r := range p.runners {
		running.Go(func() error { return addProjectionName(r.GetProjectionName(), r.Run(ctx)) })
	}
	for _, run := range []func(context.Context){p.auditor.RunAudits, p.sqlProjections.RunProjections} {
		running.Go(func() error {
			run(ctx)
			return nil
		})
	}
	return running.Wait()
}

// Ready returns nil while every projection that was passed to [New] serves and is being consumed. SQL projections do not affect it.
func (p *Projector) Ready(context.Context) error {
	if len(p.runners) == 0 {
		return p.sqlProjections.CheckReadiness()
	}
	var causes []error
	for _, r := range p.runners {
		causes = append(causes, addProjectionName(r.GetProjectionName(), r.CheckReadiness()))
	}
	return errors.Join(causes...)
}

func addProjectionName(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("projection %s: %w", name, err)
}

// newAuditor returns the auditor that runs while no monitor does.
func newAuditor(config Config) *audit.Auditor {
	metrics := apply.NewMetrics()
	return &audit.Auditor{
		Write: config.WriteDB, Read: config.ReadDB, InProjector: true,
		OnResend: func(ctx context.Context, eventCount int) { metrics.RecordHealings(ctx, "resend", eventCount) },
	}
}
