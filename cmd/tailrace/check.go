package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/logging"
)

func checkCommand() *cobra.Command {
	var explain, strict bool
	var sample uint16
	var ignored []string
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Check the configuration against MongoDB and the brokers, changing nothing",
		Example: "  tailrace check\n  tailrace check --explain\n  tailrace check --sample 5 --strict",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(ignored) > 0 && !strict || slices.Contains(ignored, "") {
				return errors.New("--ignore needs --strict, and a text that is not empty")
			}
			return withOperator(cmd, config.NeedSource, func(operator *app.Operator) error {
				report := operator.Check(cmd.Context(), app.CheckOptions{Explain: explain, Sample: int(sample)})
				if err := printReport(cmd, report); err != nil {
					return err
				}
				if len(report.Errors) > 0 {
					return reportedFailure(errors.New(report.Errors[0]))
				}
				if strict {
					return refuseWarnings(report.Warnings, ignored)
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&explain, "explain", false, "print the aggregation pipeline, and where each rule is enforced")
	cmd.Flags().Uint16Var(&sample, "sample", 0,
		"show `N` documents of each collection as they would be published, and test the rules on more")
	cmd.Flags().BoolVar(&strict, "strict", false, "exit with status 1 on a warning too")
	cmd.Flags().StringArrayVar(&ignored, "ignore", nil,
		"with --strict, let a warning pass that has this `TEXT`; may be repeated")
	addServerFlags(cmd)
	return cmd
}

func refuseWarnings(warnings, ignored []string) error {
	left := slices.DeleteFunc(slices.Clone(warnings), func(warning string) bool {
		return slices.ContainsFunc(ignored, func(text string) bool { return strings.Contains(warning, text) })
	})
	if len(left) == 0 {
		return nil
	}
	return fmt.Errorf("--strict allows no warning; found %d, starting with: %s", len(left), logging.Printable(left[0]))
}
