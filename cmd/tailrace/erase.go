package main

import (
	"errors"

	"github.com/spf13/cobra"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/erase"
	"tailrace/internal/ops"
)

func eraseCommand() *cobra.Command {
	var id string
	var sinks []string
	cmd := &cobra.Command{
		Use:   "erase NAMESPACE --id JSON",
		Short: "Remove a document's messages from the brokers",
		Long: "Remove a document's messages, large bodies and dead letters from the brokers.\n\n" +
			"It shows what it has found, and asks first. NATS removes them at once. Kafka cannot: " +
			"a compacted topic gets a tombstone,\nand the report says until when the rest remains. " +
			"MongoDB and the consumers' own copies are not touched.",
		Example: "  tailrace erase shop.users --id 42\n" +
			"  tailrace erase shop.users --id '\"ada@example.com\"'\n" +
			"  tailrace erase shop.users --id 65b9f0c2a1d4e5f60718293a --yes",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := loadConfig(cmd, config.NeedPipeline)
			if err != nil {
				return err
			}
			request, err := app.NewErasure(cfg, args[0], id, sinks)
			if err != nil {
				return err
			}
			return withClient(cmd, func(client ops.Client) error {
				request.Client = client
				return runErase(cmd, request)
			})
		},
	}
	cmd.Flags().StringVar(&id, idFlag, "", "the document's _id in Extended `JSON`, as MongoDB has it")
	_ = cmd.MarkFlagRequired(idFlag) // the flag exists
	cmd.Flags().StringSliceVar(&sinks, sinkFlag, nil, "erase only from the sinks with these `NAMES`")
	cmd.Flags().BoolP(yesFlag, "y", false, "do not ask first")
	addServerFlags(cmd)
	return cmd
}

func runErase(cmd *cobra.Command, request erase.Request) error {
	plan, err := request.Plan(cmd.Context())
	if err != nil {
		return err
	}
	question := "Erase? This cannot be undone."
	if !plan.Report.HasWork() {
		question = "No broker can remove anything. Erase it from the checkpoint, and note the request?"
	}
	if err := confirm(cmd, plan.Report.Text()+question); err != nil {
		return err
	}
	if err := plan.Run(cmd.Context()); err != nil {
		return err
	}
	if err := printReport(cmd, plan.Report); err != nil || !plan.Report.Incomplete {
		return err
	}
	return reportedFailure(errors.New("some messages may be the document's"))
}
