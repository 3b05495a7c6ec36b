package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/ops"
)

func verifyCommand() *cobra.Command {
	var opts app.VerifyOptions
	cmd := &cobra.Command{
		Use:   "verify NAMESPACE",
		Short: "Check that the broker agrees with a collection",
		Long: "Check that the broker agrees with a collection, while both are in use.\n\n" +
			"It reads all of the collection and of its messages, " +
			"and exits 1 if a document is missing, stale or extra.",
		Example:           "  tailrace verify shop.orders\n  tailrace verify shop.orders --sink kafka --repair",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Namespace = args[0]
			return runVerify(cmd, opts)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Sink, sinkFlag, "",
		"the `NAME` of the sink to check; by default nats, or else kafka")
	completeWith(cmd, sinkFlag, config.NATSSink, config.KafkaSink)
	flags.BoolVar(&opts.Repair, "repair", false,
		"have the leader publish a row or a delete for each document that is wrong")
	flags.DurationVar(&opts.Wait, "wait", 2*time.Minute, "how long to wait for the pipeline to catch up")
	addServerFlags(cmd)
	return cmd
}

func runVerify(cmd *cobra.Command, opts app.VerifyOptions) error {
	cfg, err := loadConfig(cmd, config.NeedPipeline)
	if err != nil {
		return err
	}
	verification, err := app.NewVerification(cfg, opts)
	if err != nil {
		return err
	}
	return withClient(cmd, func(client ops.Client) error {
		report, err := verification.Run(cmd.Context(), client)
		if err != nil {
			return err
		}
		if err := printReport(cmd, report); err != nil {
			return err
		}
		if report.Repaired != report.Wrong() {
			return reportedFailure(errors.New("the broker does not agree"))
		}
		return nil
	})
}
