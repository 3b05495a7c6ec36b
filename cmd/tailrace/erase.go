package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/docid"
	"tailrace/internal/erase"
	"tailrace/internal/ops"
	"tailrace/internal/textfile"
)

func eraseCommand() *cobra.Command {
	var idFile string
	var idTexts, sinks []string
	cmd := &cobra.Command{
		Use:   "erase NAMESPACE --id JSON",
		Short: "Remove a document's messages from the brokers",
		Long: "Remove a document's messages, large bodies and dead letters from the brokers.\n\n" +
			"It shows what it has found, and asks first. NATS removes them at once. Kafka cannot: " +
			"a compacted topic gets a tombstone,\nand the report says until when the rest remains. " +
			"MongoDB and the consumers' own copies are not touched.",
		Example: "  tailrace erase shop.users --id 42\n" +
			"  tailrace erase shop.users --id '\"ada@example.com\"'\n" +
			"  tailrace erase shop.users --ids ids.txt\n" +
			"  tailrace erase shop.users --id 65b9f0c2a1d4e5f60718293a --yes",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := loadConfig(cmd, config.NeedPipeline)
			if err != nil {
				return err
			}
			ids, err := idsToErase(idTexts, idFile)
			if err != nil {
				return err
			}
			request, err := app.NewErasure(cfg, args[0], ids, sinks)
			if err != nil {
				return err
			}
			return withClient(cmd, func(client ops.Client) error {
				request.Client = client
				return runErase(cmd, request)
			})
		},
	}
	cmd.Flags().StringArrayVar(&idTexts, idFlag, nil, "the _id in Extended `JSON`, as MongoDB has it; may be repeated")
	cmd.Flags().StringVar(&idFile, "ids", "", "a `FILE` with an _id on each line, or an event as tail prints it")
	cmd.MarkFlagsOneRequired(idFlag, "ids")
	cmd.Flags().StringSliceVar(&sinks, sinkFlag, nil, "erase only from the sinks with these `NAMES`")
	cmd.Flags().BoolP(yesFlag, "y", false, "do not ask first")
	addServerFlags(cmd)
	return cmd
}

func parseIDs(texts []string) (ids []bsoncore.Value, err error) {
	for _, text := range texts {
		id, err := docid.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("--id: %w", err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// idsToErase returns each id once, and at least one.
func idsToErase(texts []string, file string) ([]bsoncore.Value, error) {
	ids, err := parseIDs(texts)
	if err != nil || file == "" && len(ids) > 0 {
		return docid.Distinct(ids), err
	}
	text, err := textfile.Read(file)
	if err != nil {
		return nil, fmt.Errorf("--ids: %w", err)
	}
	listed, err := docid.ParseList(text)
	if err == nil && len(listed) == 0 {
		err = errors.New("it has no id")
	}
	if err != nil {
		return nil, fmt.Errorf("--ids %s: %w", file, err)
	}
	return docid.Distinct(append(ids, listed...)), nil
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
	asJSON, _ := cmd.Flags().GetBool(jsonFlag)
	if yes, _ := cmd.Flags().GetBool(yesFlag); !yes && !asJSON {
		plan.Report.Warnings = nil // the question has shown them
	}
	if err := printReport(cmd, plan.Report); err != nil || !plan.Report.Incomplete {
		return err
	}
	return reportedFailure(errors.New("some messages may be the document's"))
}
