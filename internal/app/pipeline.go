package app

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"tailrace/checkpoint"
	"tailrace/checkpoint/file"
	"tailrace/internal/admin"
	"tailrace/internal/config"
	"tailrace/internal/conn"
	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/embedded"
	"tailrace/internal/event"
	"tailrace/internal/memory"
	"tailrace/internal/metrics"
	"tailrace/internal/ops"
	"tailrace/pipeline"
	"tailrace/source"
)

// RunPipeline publishes MongoDB's changes until ctx ends, or until a fault needs a person.
func RunPipeline(ctx context.Context, p Process, reloads Reloads) error {
	cfg := p.Config
	buffer := memory.Fit(int(cfg.Pipeline.Buffer), p.Log.Logger)
	mongo := cfg.SourceMongo()
	defer mongo.Close()
	if cfg.Embedded.Enabled {
		stop, err := embedded.Start(cfg.Embedded.Listen, cfg.Embedded.DataDir, p.Log.Logger)
		if err != nil {
			return err
		}
		defer stop()
	} else {
		memory.KeepToBound(buffer) // the bound has no room for a broker
	}
	store, err := openStore(cfg, mongo, file.Open)
	if err != nil {
		return err
	}
	defer store.close()
	instance := p.newInstance(mongo, store, buffer)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if cfg.HTTP.Listen != "" {
		stop, err := p.serveStatus(ctx, instance)
		if err != nil {
			return err
		}
		defer stop()
	}
	reloader := reloader{
		Reloads:  reloads,
		config:   &instance.config,
		settings: instance.settings,
		pipeline: instance.pipeline,
		counters: instance.counters,
		log:      p.Log,
	}
	go reloader.run(ctx)
	return instance.pipeline.Run(ctx)
}

// instance is a pipeline with the parts that its HTTP routes and its reloads use.
type instance struct {
	// config is the configuration in force. Each reload replaces it.
	config atomic.Pointer[config.Config]
	mongo  *mongoconn.Conn
	store  store
	// buffer is the most memory, in bytes, for messages that wait for a broker.
	buffer int
	log    *slog.Logger

	pipeline *pipeline.Pipeline
	leader   *checkpoint.Leader
	registry metrics.Registry
	counters *metrics.Counters
	// oplog is measured for the status. The rules do not affect that, so a reload leaves it as it is.
	oplog *source.Oplog
}

func (p Process) newInstance(mongo *mongoconn.Conn, store store, buffer int) *instance {
	cfg := p.Config
	i := &instance{
		mongo:    mongo,
		store:    store,
		buffer:   buffer,
		log:      p.Log.Logger,
		leader:   store.leader(),
		registry: metrics.NewRegistry(p.Version),
	}
	i.config.Store(cfg)
	from := i.source(cfg)
	i.oplog = from.Oplog
	settings := newSettings(cfg, from, i.log)
	for n := range settings.Outputs {
		settings.Outputs[n].Sink = cmp.Or(p.StandIn, settings.Outputs[n].Sink)
	}
	i.counters = metrics.NewCounters(i.registry)
	i.counters.AddSinks(sinkNames(settings.Outputs))

	brokerFiles := conn.NewRotation(func() []string { return i.config.Load().CredentialFiles() })
	i.pipeline = pipeline.New(pipeline.Options{
		Settings:           settings,
		Leader:             i.leader,
		CheckpointInSource: cfg.CheckpointInSource(),
		Keys:               cfg.Keys,
		Start:              time.Time(cfg.Source.Start),
		StartAfter:         startAfter(cfg),
		Buffer:             buffer,
		ReadAheadBytes:     i.readAheadBytes(),
		Cores:              runtime.GOMAXPROCS(0),
		Interval:           time.Duration(cfg.Checkpoint.Interval),
		Observer:           i.counters,
		Log:                i.log,
		ReloadCredentials: func() bool {
			// Each of the three must read its files, whatever the others find.
			sourceChanged := mongo.Renew()
			storeChanged := store.reloadCredentials()
			brokersChanged := brokerFiles.Changed()
			return sourceChanged || storeChanged || brokersChanged
		},
	})
	return i
}

func (i *instance) source(cfg *config.Config) source.Source {
	const maxBatchBytes = 4 << 20
	// A cursor's last reply reaches into the next one's slice, so it should be a small part of that.
	slice := i.readAheadBytes() / cfg.Source.Readers
	return source.New(i.mongo, source.Options{
		Rules:          cfg.Rules,
		BatchBytes:     min(i.buffer/8, slice/4, maxBatchBytes),
		ReadPreference: cfg.Snapshot.ReadPreference,
	})
}

func (i *instance) readAheadBytes() int { return i.buffer / 2 }

// settings builds the parts of the pipeline that a reload replaces.
func (i *instance) settings(cfg *config.Config) pipeline.Settings {
	return newSettings(cfg, i.source(cfg), i.log)
}

func newSettings(cfg *config.Config, from source.Source, log *slog.Logger) pipeline.Settings {
	return pipeline.Settings{
		Source: pipeline.Source{
			Stream:    from.Stream,
			Documents: from.Documents,
			Oplog:     from.Oplog,
			Catalog:   from.Catalog,
			Preflight: from.Preflight,
		},
		Rules:        cfg.Rules,
		Outputs:      newOutputs(cfg, from.Catalog, log),
		StopOnLoss:   cfg.Source.OnHistoryLost == config.Stop,
		SnapshotRate: cfg.Snapshot.Rate,

		Readers:        cfg.Source.Readers,
		CatchUpCursors: cfg.Pipeline.CatchUpCursors,
	}
}

// serveStatus serves the status page, the metrics and the operator's routes until stop is called.
func (p Process) serveStatus(ctx context.Context, i *instance) (stop func(), err error) {
	cfg := p.Config
	watcher := &ops.Watcher{Name: cfg.Name, Version: p.Version, Pipeline: i.pipeline, Leader: i.leader}
	go watcher.Run(ctx, i.oplog.Measure)
	i.registry.MustRegister(metrics.Gauges{
		Status:   watcher.Status,
		Buffered: i.pipeline.Buffered,
		Buffer:   int64(i.buffer),
	})

	routes := admin.Pipeline{
		Status: watcher.Status,
		Client: func() ops.Client {
			return ops.Client{Checkpoint: i.store.client(), Mongo: i.mongo, Rules: i.config.Load().Rules}
		},
		Token: func() string { return string(cfg.HTTP.Token.Renewed(cfg.Files["http.token"])) },
	}
	mux := http.NewServeMux()
	routes.Register(mux)
	stop, err = p.serveHTTP(ctx, mux, i.pipeline.Ready, i.registry)
	if err != nil {
		return nil, err
	}
	p.Log.Info("the status page is up", "url", "http://"+config.Reachable(cfg.HTTP.Listen))
	return stop, nil
}

func startAfter(cfg *config.Config) event.Position {
	return event.Position{Time: cfg.Source.StartAfter.Time, Token: cfg.Source.StartAfter.Token}
}
