package main

import (
	"github.com/spf13/cobra"

	"tailrace/internal/config"
	"tailrace/internal/logging"
	"tailrace/internal/ops"
)

func skipCommand() *cobra.Command {
	var sink string
	cmd := &cobra.Command{
		Use:   "skip",
		Short: "Pass the one change that the pipeline has stopped at, with a gap",
		Long: "Pass the one change that the pipeline has stopped at, with a gap.\n\n" +
			"The leader does it, or else the next instance to start. " +
			"Consumers are told by a gap with the reason skipped.",
		Example: "  tailrace skip\n  tailrace skip --sink kafka --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withClient(cmd, func(client ops.Client) error { return runSkip(cmd, client, sink) })
		},
	}
	cmd.Flags().StringVar(&sink, "sink", "", "skip only if it is the sink `NAME` that cannot take the change")
	completeWith(cmd, "sink", config.NATSSink, config.KafkaSink)
	cmd.Flags().BoolP(yesFlag, "y", false, "do not ask first")
	addRecordFlags(cmd)
	return cmd
}

func runSkip(cmd *cobra.Command, client ops.Client, sink string) error {
	poison, question, err := client.PlanSkip(sink)
	if err != nil {
		return err
	}
	if err := confirm(cmd, question); err != nil {
		return err
	}
	if err := client.Skip(cmd.Context(), poison); err != nil {
		return err
	}
	return printLine(cmd, "The leader, or else the next instance to start, skips %s.",
		logging.Printable(poison.String()))
}
