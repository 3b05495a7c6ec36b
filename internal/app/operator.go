package app

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/user"
	"strconv"
	"time"

	"tailrace/internal/config"
	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/ops"
	"tailrace/internal/preflight"
	"tailrace/pipeline"
	"tailrace/source"
)

// Operator has the connections of a command that works beside any running instance, and never leads.
type Operator struct {
	cfg   *config.Config
	mongo *mongoconn.Conn
	store store
}

// NewOperator does not touch the network. Close the Operator after use.
func NewOperator(cfg *config.Config) (*Operator, error) {
	mongo := cfg.SourceMongo()
	store, err := openStore(cfg, mongo, visitFile)
	if err != nil {
		mongo.Close()
		return nil, err
	}
	return &Operator{cfg: cfg, mongo: mongo, store: store}, nil
}

// Close ends the connections.
func (o *Operator) Close() {
	o.store.close()
	o.mongo.Close()
}

// Client returns a client that has loaded the pipeline's record, which must exist.
func (o *Operator) Client(ctx context.Context) (ops.Client, error) {
	client := ops.Client{Checkpoint: o.store.client(), Rules: o.cfg.Rules, By: userAtHost()}
	if o.cfg.Source.URI != "" {
		client.Mongo = o.mongo
	}
	return client, client.Load(ctx)
}

// userAtHost says who runs this process, for an audit entry.
func userAtHost() string {
	name := strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = cmp.Or(current.Username, name)
	}
	host, _ := os.Hostname() // only a hint
	return name + "@" + host
}

// CheckOptions asks Check for more than its findings.
type CheckOptions struct {
	// Explain asks for the aggregation stages, and for where each rule is enforced.
	Explain bool
	// Sample is how many documents of each collection to show.
	Sample int
}

// Check tests the configuration against MongoDB, the checkpoint's store and the brokers. It changes nothing.
func (o *Operator) Check(ctx context.Context, opts CheckOptions) ops.Report {
	cfg := o.cfg
	from := source.New(o.mongo, source.Options{Rules: cfg.Rules})
	check := ops.Check{
		Preflight: from.Preflight,
		Catalog:   from.Catalog,
		Documents: from.Documents,
		Rules:     cfg.Rules,
		Keys:      cfg.Keys,
		Others:    o.otherCheckers(from),
		Name:      cfg.Name,
		Explain:   opts.Explain,
		Sample:    opts.Sample,
	}
	for _, s := range cfg.Sinks() {
		check.Sinks = append(check.Sinks, ops.SinkRules{Name: s.Name, View: s.View, Routes: s.Routes, Forms: s.Forms})
	}
	if cfg.CheckpointInSource() {
		check.CheckpointDB = cfg.Checkpoint.Database
	}
	report := check.Run(ctx)
	report.Warnings = append(report.Warnings, cfg.Warnings...)
	report.Errors = append(report.Errors, cfg.Unworkable...)
	if len(cfg.Sinks()) == 0 {
		report.Warn("no broker is configured, so none was checked; " +
			"set sink.nats.url or sink.kafka.brokers, or run with --embedded")
	}
	return report
}

// ProvisionOptions says what Provision plans, and whether it carries the plan out.
type ProvisionOptions struct {
	Apply bool
	// DisableImages plans only to turn images off where the rules do not need them.
	DisableImages bool
}

// Provision plans the changes that MongoDB, the checkpoint's store and the brokers need.
func (o *Operator) Provision(ctx context.Context, opts ProvisionOptions) ops.Provisioning {
	from := source.New(o.mongo, source.Options{Rules: o.cfg.Rules})
	if opts.DisableImages {
		return ops.Provision(ctx, []preflight.Checker{from.Preflight.UnneededImages()}, opts.Apply)
	}
	checkers := append([]preflight.Checker{from.Preflight}, o.otherCheckers(from)...)
	return ops.Provision(ctx, checkers, opts.Apply)
}

// otherCheckers returns all that is checked besides the source: the checkpoint's store, the brokers, and last a
// pipeline, which says whether it would accept the stored record.
func (o *Operator) otherCheckers(from source.Source) []preflight.Checker {
	checkers := []preflight.Checker{o.store.client()}
	settings := newSettings(o.cfg, from, slog.New(slog.DiscardHandler))
	for _, output := range settings.Outputs {
		s := o.cfg.Sink[output.Name]
		if s.UsesAvro() {
			checkers = append(checkers, Registry(s))
		}
		if s.Embedded {
			continue // an embedded broker exists only while its instance runs
		}
		checkers = append(checkers, output.Sink)
		if s.Type == config.NATSSink && hasTriggers(o.cfg, s) {
			checkers = append(checkers, natsQueues(s))
		}
	}
	return append(checkers, pipeline.New(pipeline.Options{
		Settings:   pipeline.Settings{Source: settings.Source, Rules: settings.Rules, Outputs: settings.Outputs},
		Leader:     o.store.leader(),
		Start:      time.Time(o.cfg.Source.Start),
		StartAfter: startAfter(o.cfg),

		CheckpointInSource: o.cfg.CheckpointInSource(),
	}))
}
