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

const yesFlag = "yes"

// confirm asks a question, unless --yes has answered it.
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
		if word := strings.ToLower(strings.TrimSpace(answer)); word == "y" || word == "yes" {
			return nil
		}
		if answer == "" {
			cmd.PrintErrln()
			return ops.Mistakef("there is nobody to confirm it; add --%s", yesFlag)
		}
	}
	return errors.New("nothing was changed")
}

// usageOrFailure gives an error of the work its exit status.
func usageOrFailure(err error) error {
	if errors.As(err, new(ops.MistakeError)) || errors.As(err, new(failureError)) {
		return err
	}
	return failed(err)
}

// report writes JSON if the command has --json, and otherwise the text.
func report(cmd *cobra.Command, r interface{ Text() string }) error {
	if asJSON, _ := cmd.Flags().GetBool(jsonFlag); asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), r.Text())
	return err
}

func say(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
	return err
}
