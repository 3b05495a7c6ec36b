package main

import (
	"github.com/spf13/cobra"

	"tailrace/internal/app"
	"tailrace/internal/config"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Publish MongoDB's changes until stopped",
		Long: "Publish MongoDB's changes until stopped.\n\n" +
			"The first SIGINT or SIGTERM drains and stores the checkpoint. " +
			"A second one exits at once, and loses nothing either.\n" +
			"SIGHUP reloads the collections, their rules, the sinks and the log level.",
		Example: "  tailrace run --embedded --mongo-uri mongodb://localhost:27017 --watch shop.orders\n" +
			"  tailrace run --config tailrace.toml",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(cmd, config.NeedPipeline, app.RunPipeline)
		},
	}
	addWatchFlag(cmd)
	addEmbeddedFlag(cmd, "run JetStream in this process, and keep the checkpoint in a file")
	addKeyFlags(cmd, nameFlag, mongoURIFlag, startFlag, natsURLFlag, kafkaBrokersFlag)
	addKeyFlags(cmd, embeddedListenFlag, dataDirFlag, httpListenFlag, logLevelFlag)
	completeWith(cmd, logLevelFlag.name, "debug", "info", "warn", "error")
	return cmd
}
