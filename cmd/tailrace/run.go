package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"tailrace/checkpoint/file"
	"tailrace/internal/admin"
	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/embedded"
	"tailrace/pipeline"
	"tailrace/source"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Publish MongoDB's changes until stopped",
		Long: "Publish MongoDB's changes until stopped.\n\n" +
			"The first SIGINT or SIGTERM drains and stores the checkpoint. A second one exits at once, and loses nothing either.",
		Example: "  tailrace run --embedded --mongo-uri mongodb://localhost:27017 --watch shop.orders\n" +
			"  tailrace run --config tailrace.toml",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, log, err := load(cmd, config.NeedPipeline)
			if err != nil {
				return err
			}
			log.Info("starting", "version", currentBuild().Version, "name", cfg.Name)
			for _, warning := range cfg.Warnings {
				log.Warn(warning)
			}
			if err := run(cmd.Context(), cfg, log); err != nil {
				log.Error(conn.Scrub(err.Error()))
				return failureError{error: err, reported: true}
			}
			log.Info("stopped")
			return nil
		},
	}
	addWatchFlag(cmd)
	cmd.Flags().Bool("embedded", false, "run JetStream in this process, and keep the checkpoint in a file (embedded.enabled)")
	bindKey(cmd, "embedded", "embedded.enabled")
	addKeyFlags(cmd, nameFlag, mongoURIFlag, startFlag, natsURLFlag, kafkaBrokersFlag, embeddedListenFlag, dataDirFlag, httpListenFlag, logLevelFlag)
	completeWith(cmd, logLevelFlag.name, "debug", "info", "warn", "error")
	return cmd
}

func run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	if cfg.Embedded.Enabled {
		stop, err := embedded.Start(cfg.Embedded.Listen, cfg.Embedded.DataDir, log)
		if err != nil {
			return err
		}
		defer stop()
	}
	mongo := conn.NewMongo(cfg.Source.URI)
	defer mongo.Close()
	keeper, closeStore, err := openKeeper(cfg, mongo, file.Open)
	if err != nil {
		return err
	}
	defer closeStore()

	const maxBatchBytes = 4 << 20
	buffer := int(cfg.Pipeline.Buffer)
	from := source.New(mongo, source.Options{Rules: cfg.Rules, BatchBytes: min(buffer/8, maxBatchBytes), ReadPreference: cfg.Snapshot.ReadPreference})
	p := pipeline.New(pipeline.Options{
		Source:             from,
		Rules:              cfg.Rules,
		Outputs:            outputs(cfg, from, log),
		Keeper:             keeper,
		CheckpointInSource: cfg.Checkpoint.Store == config.StoreMongoDB && cfg.Checkpoint.URI == cfg.Source.URI,
		StopAtLoss:         cfg.Source.OnHistoryLost == config.Stop,
		SnapshotRate:       cfg.Snapshot.Rate,
		Keys:               cfg.Keys,
		Start:              time.Time(cfg.Source.Start),
		Buffer:             buffer,
		Interval:           time.Duration(cfg.Checkpoint.Interval),
		Log:                log,
	})
	if cfg.HTTP.Listen != "" {
		stop, err := admin.Serve(ctx, cfg.HTTP.Listen, p.Ready)
		if err != nil {
			return err
		}
		defer stop()
	}
	return p.Run(ctx)
}
