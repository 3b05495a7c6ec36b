package main

import (
	"context"
	"errors"
	"fmt"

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
	act func(ops.Client, context.Context, []string) (ops.PauseReport, error), cmd *cobra.Command,
) *cobra.Command {
	var sinks []string
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("it takes no arguments; for one sink, write --sink %s", args[0])
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed(sinkFlag) && len(sinks) == 0 {
			return errors.New("--sink is empty; leave it out for all sinks")
		}
		return withClient(cmd, func(client ops.Client) error {
			report, err := act(client, cmd.Context(), sinks)
			if err != nil {
				return err
			}
			if err := printReport(cmd, report); err != nil || report.InEffect {
				return err
			}
			return reportedFailure(errors.New(report.Text()))
		})
	}
	cmd.Flags().StringSliceVar(&sinks, sinkFlag, nil, "only the sinks with these `NAMES`")
	completeWith(cmd, sinkFlag, config.NATSSink, config.KafkaSink)
	addJSONFlag(cmd)
	addRecordFlags(cmd)
	return cmd
}
