package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"tailrace/internal/importer"
	"tailrace/internal/logging"
	"tailrace/internal/textfile"
)

func importCommand() *cobra.Command {
	var worker string
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Print the configuration for a Debezium or MongoDB connector's",
		Long: "Print the configuration for a Debezium or MongoDB connector's, which is in Connect's JSON or in " +
			"properties.\n\nIt names each option that it leaves out, " +
			"and prints nothing if the messages would then differ.",
		Example: "  tailrace import connector.json --worker connect-distributed.properties > tailrace.toml",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return runImport(cmd, args[0], worker) },
	}
	cmd.Flags().StringVar(&worker, "worker", "", "the properties `FILE` of the worker, for its converters and brokers")
	return cmd
}

func runImport(cmd *cobra.Command, connectorFile, workerFile string) error {
	connector, err := readOptions(connectorFile)
	if err != nil {
		return err
	}
	var worker importer.Options
	if workerFile != "" {
		worker, err = readOptions(workerFile)
		if err != nil {
			return err
		}
	}
	result, err := importer.Import(connector, worker)
	for _, note := range result.Notes {
		cmd.PrintErrln("note:", logging.Printable(note))
	}
	if err != nil {
		return failed(fmt.Errorf("%s: %w", connectorFile, err))
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), result.TOML)
	return err
}

func readOptions(path string) (importer.Options, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	options, err := importer.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return options, nil
}
