package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"tailrace/checkpoint"
	"tailrace/internal/logging"
	"tailrace/internal/ops"
)

func snapshotCommand() *cobra.Command {
	var request ops.SnapshotRequest
	var cancel, noWait bool
	cmd := &cobra.Command{
		Use:   "snapshot NAMESPACE...",
		Short: "Have the leader publish a collection's documents as they are now",
		Long: "Have the leader publish a collection's documents as they are now, " +
			"while its changes keep flowing.\n\n" +
			"Ctrl-C stops only the display. A whole copy closes the collection's gaps.",
		Example: "  tailrace snapshot shop.orders\n" +
			"  tailrace snapshot shop.orders --filter '{\"status\": \"open\"}'\n" +
			"  tailrace snapshot 'shop.*' --updated-since 6h --field updatedAt --yes\n" +
			"  tailrace snapshot shop.orders --sink analytics\n" +
			"  tailrace snapshot --cancel",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cancel {
				return cancelSnapshots(cmd, args)
			}
			request.Namespaces = args
			job, err := request.Job()
			if err != nil {
				return err
			}
			return withClient(cmd, func(client ops.Client) error { return runSnapshot(cmd, client, job, !noWait) })
		},
	}
	flags := cmd.Flags()
	addCopyFlags(cmd, &request, &noWait)
	flags.StringSliceVar(&request.Sinks, sinkFlag, nil, "copy only to the sinks with these `NAMES`")
	flags.BoolVar(&cancel, "cancel", false, "end the snapshots with these ids or namespaces, or all of them")
	for _, flag := range []string{"filter", "updated-since", "until", "field", sinkFlag} {
		cmd.MarkFlagsMutuallyExclusive("cancel", flag)
	}
	return cmd
}

// addCopyFlags adds the flags of a command that asks the leader for a copy.
func addCopyFlags(cmd *cobra.Command, request *ops.SnapshotRequest, noWait *bool) {
	flags := cmd.Flags()
	flags.StringVar(&request.Filter, "filter", "", "copy only what this query in Extended `JSON` matches")
	flags.StringVar(&request.UpdatedSince, "updated-since", "",
		"copy only what --field dates from this `TIME` on: RFC 3339, or an age such as 6h")
	flags.StringVar(&request.Until, "until", "", "copy only what --field dates before this `TIME`")
	flags.StringVar(&request.Field, "field", "", "the `PATH` of the date that --updated-since and --until test")
	flags.BoolP(yesFlag, "y", false, "do not ask first, however many documents there are")
	flags.BoolVar(noWait, "no-wait", false, "exit as soon as the request is stored")
	addJSONFlag(cmd)
	addRecordFlags(cmd)
}

func cancelSnapshots(cmd *cobra.Command, idsOrNamespaces []string) error {
	return withClient(cmd, func(client ops.Client) error {
		cancelled, err := client.Cancel(cmd.Context(), idsOrNamespaces)
		if err != nil {
			return err
		}
		return printReport(cmd, cancelled)
	})
}

func runSnapshot(cmd *cobra.Command, client ops.Client, job checkpoint.SnapshotJob, wait bool) error {
	ctx := cmd.Context()
	question, err := client.PlanSnapshot(ctx, &job)
	if err != nil {
		return err
	}
	if question != "" {
		if err := confirm(cmd, question); err != nil {
			return err
		}
	}
	outcome, err := client.Snapshot(ctx, job)
	if err != nil {
		return err
	}
	if wait {
		progress := &ops.Progress{Out: cmd.ErrOrStderr(), Redraw: logging.IsTerminal(os.Stderr)}
		outcome, err = client.Follow(ctx, job.ID, progress)
		if err != nil {
			return err
		}
	}
	if err := printReport(cmd, outcome); err != nil {
		return err
	}
	interrupted := ctx.Err() != nil
	if outcome.State == checkpoint.Failed || outcome.State == checkpoint.Cancelled || interrupted {
		return reportedFailure(errors.New(outcome.Text()))
	}
	return nil
}
