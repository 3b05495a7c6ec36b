package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"tailrace/internal/config"
	"tailrace/internal/ops"
)

func pauseCommand() *cobra.Command {
	return pausingCommand(ops.Client.Pause, &cobra.Command{
		Use:   "pause",
		Short: "Stop publishing until tailrace resume, through restarts too",
		Long: "Stop publishing until tailrace resume, through restarts too.\n\n" +
			"The changes wait in MongoDB's oplog. A pause that outlasts the oplog leaves a gap.",
		Example: "  tailrace pause\n  tailrace pause --sink kafka",
	})
}

func resumeCommand() *cobra.Command {
	return pausingCommand(ops.Client.Resume, &cobra.Command{
		Use:     "resume",
		Short:   "Go on publishing from where tailrace pause stopped",
		Example: "  tailrace resume\n  tailrace resume --sink kafka",
	})
}

func pausingCommand(
	act func(ops.Client, context.Context, string) (ops.PauseReport, error), cmd *cobra.Command,
) *cobra.Command {
	var sink string
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed(sinkFlag) && sink == "" {
			return errors.New("--sink is empty; leave it out for all sinks")
		}
		return withClient(cmd, func(client ops.Client) error {
			report, err := act(client, cmd.Context(), sink)
			if err != nil {
				return err
			}
			if err := printReport(cmd, report); err != nil || report.InEffect {
				return err
			}
			return reportedFailure(errors.New(report.Text()))
		})
	}
	cmd.Flags().StringVar(&sink, sinkFlag, "", "only the sink `NAME`")
	completeWith(cmd, sinkFlag, config.NATSSink, config.KafkaSink)
	addJSONFlag(cmd)
	addRecordFlags(cmd)
	return cmd
}
