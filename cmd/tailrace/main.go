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

func main() { os.Exit(execute()) }

func execute() int {
	cmd, err := rootCommand().ExecuteContextC(untilSignal())
	if err == nil {
		return exitOK
	}
	if failure, ok := errors.AsType[failureError](err); ok {
		if !failure.reported {
			fmt.Fprintln(os.Stderr, "tailrace:", conn.Scrub(err.Error()))
		}
		return exitFailure
	}
	fmt.Fprintf(os.Stderr, "tailrace: %s\nSee '%s --help'.\n", conn.Scrub(err.Error()), cmd.CommandPath())
	return exitUsage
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
	root.AddCommand(
		runCommand(),
		tailCommand(),
		checkCommand(),
		importCommand(),
		provisionCommand(),
		statusCommand(),
		snapshotCommand(),
		gapsCommand(),
		pauseCommand(),
		resumeCommand(),
		skipCommand(),
		resetCommand(),
		verifyCommand(),
		eraseCommand(),
		triggersCommand(),
		realtimeCommand(),
		healthCommand(),
		versionCommand(),
	)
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
