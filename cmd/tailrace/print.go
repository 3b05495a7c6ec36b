package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"tailrace/internal/ops"
)

// confirm asks a question, unless --yes has answered it, and fails unless the answer is yes.
func confirm(cmd *cobra.Command, question string) error {
	if yes, _ := cmd.Flags().GetBool(yesFlag); yes {
		return nil
	}
	cmd.PrintErrf("%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // an error is no answer
		answers <- answer
	}()
	select {
	case <-cmd.Context().Done():
	case answer := <-answers:
		word := strings.ToLower(strings.TrimSpace(answer))
		if word == "y" || word == "yes" {
			return nil
		}
		if answer == "" {
			cmd.PrintErrln()
			return ops.Mistakef("there is nobody to confirm it; add --%s", yesFlag)
		}
	}
	return errors.New("nothing was changed")
}

// textual is a report that a person can read.
type textual interface{ Text() string }

// printReport writes the report as JSON if --json is given, and otherwise its text.
func printReport(cmd *cobra.Command, report textual) error {
	if asJSON, _ := cmd.Flags().GetBool(jsonFlag); asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(report)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), report.Text())
	return err
}

func printLine(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
	return err
}
