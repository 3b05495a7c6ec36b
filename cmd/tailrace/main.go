// Command tailrace carries MongoDB change streams to NATS JetStream and Kafka.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"tailrace/internal/conn"
)

// The exit statuses.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

func main() { os.Exit(execute()) }

func execute() int {
	cmd, err := rootCommand().ExecuteContextC(untilSignal())
	var failure failureError
	switch {
	case err == nil:
		return exitOK
	case errors.As(err, &failure):
		if !failure.reported {
			fmt.Fprintln(os.Stderr, "tailrace:", conn.Scrub(err.Error()))
		}
		return exitFailure
	}
	fmt.Fprintf(os.Stderr, "tailrace: %s\nSee '%s --help'.\n", conn.Scrub(err.Error()), cmd.CommandPath())
	return exitUsage
}

// failureError marks an error of the work itself. Any other is one of usage
// or configuration.
type failureError struct {
	error
	// reported says that the command has already told the user.
	reported bool
}

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failureError{error: err}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "tailrace",
		Short:         "Carry MongoDB change streams to NATS JetStream and Kafka, exactly once",
		Version:       currentBuild().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String(configFlag, "", "configuration `FILE` (default tailrace.toml, if it exists)")
	_ = root.MarkPersistentFlagFilename(configFlag, "toml") // the flag exists
	root.AddCommand(runCommand(), tailCommand(), checkCommand(), provisionCommand(), statusCommand(),
		snapshotCommand(), gapsCommand(), resetCommand(), verifyCommand(), triggersCommand(), realtimeCommand(), healthCommand(), versionCommand())
	return root
}

// untilSignal returns a context that the first SIGINT or SIGTERM ends. The
// second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		fmt.Fprintln(os.Stderr, "tailrace: second signal, exiting at once")
		os.Exit(exitFailure)
	}()
	return ctx
}
