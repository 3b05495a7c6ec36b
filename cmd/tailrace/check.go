package main

import (
	"errors"

	"github.com/spf13/cobra"

	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/ops"
	"tailrace/source"
)

func checkCommand() *cobra.Command {
	var explain bool
	var sample uint16
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Check the configuration and its rules against MongoDB, changing nothing",
		Example: "  tailrace check --explain\n  tailrace check --sample 5",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, _, err := load(cmd, config.NeedSource)
			if err != nil {
				return err
			}
			mongo := conn.NewMongo(cfg.Source.URI)
			defer mongo.Close()
			found := ops.Check{
				Source: source.New(mongo, source.Options{Rules: cfg.Rules}), Rules: cfg.Rules, Keys: cfg.Keys, Explain: explain, Sample: int(sample),
			}.Run(cmd.Context())
			found.Warnings = append(found.Warnings, cfg.Warnings...)
			err = report(cmd, found)
			if len(found.Errors) > 0 {
				return failureError{error: errors.New(found.Errors[0]), reported: true}
			}
			return failed(err)
		},
	}
	cmd.Flags().BoolVar(&explain, "explain", false, "print the aggregation pipeline, and where each rule is enforced")
	cmd.Flags().Uint16Var(&sample, "sample", 0, "show `N` documents of each collection as they would be published, and test the rules on more")
	cmd.Flags().Bool(jsonFlag, false, "write JSON")
	addWatchFlag(cmd)
	addKeyFlags(cmd, mongoURIFlag)
	return cmd
}
