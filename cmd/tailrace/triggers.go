package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/ops"
	"tailrace/internal/trigger"
)

func triggersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "triggers",
		Short: "Call a webhook for each change that a [[trigger]] matches",
		Long: "Call a webhook for each change that a [[trigger]] matches, until stopped.\n\n" +
			"It reads the broker, and any number of instances share the work. SIGHUP reloads the triggers.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(cmd, config.NeedTriggers, app.RunTriggers)
		},
	}
	addKeyFlags(cmd, nameFlag, natsURLFlag, kafkaBrokersFlag, httpListenFlag, logLevelFlag)
	cmd.AddCommand(
		triggersSubcommand("status [NAME...]", "Show each trigger's backlog, dead letters and gaps", anyNames,
			func(c triggersCall) (textual, error) { return c.operator.Inspect(c.Context(), c.triggers) }),
		triggersSubcommand("list [NAME...]", "List every dead letter, with its document's key", anyNames,
			func(c triggersCall) (textual, error) { return c.operator.List(c.Context(), c.triggers) }),
		triggersSubcommand("show NAME ID", "Show one dead letter, with its event", nameAndID,
			func(c triggersCall) (textual, error) { return c.operator.Show(c.Context(), c.triggers[0], c.id) }),
		triggersRetryCommand(),
		triggersSubcommand("discard NAME ID", "Remove one dead letter, and call nothing", nameAndID,
			func(c triggersCall) (textual, error) {
				return c.operator.Retry(c.Context(), c.triggers, trigger.Retry{ID: c.id, Discard: true})
			}),
		triggersSubcommand("resume NAME", "Call a webhook again that has answered 410", oneName,
			func(c triggersCall) (textual, error) { return c.operator.Resume(c.Context(), c.triggers[0]) }),
		triggersSubcommand("audit [NAME...]", "Show who has retried, discarded or resumed what", anyNames,
			func(c triggersCall) (textual, error) { return c.operator.Audit(c.Context(), c.triggers) }),
		triggersRescanCommand(),
	)
	return cmd
}

func triggersRetryCommand() *cobra.Command {
	var retry trigger.Retry
	cmd := triggersSubcommand("retry [NAME...]", "Call the webhook again for each dead letter, or for one", anyNames,
		func(c triggersCall) (textual, error) {
			if c.Flags().Changed("id") && (retry.ID == "" || len(c.triggers) != 1) {
				return nil, ops.Mistakef("--id needs a dead letter's id, and the name of its trigger")
			}
			// What was done before an error is printed too.
			outcome, err := c.operator.Retry(c.Context(), c.triggers, retry)
			if err := errors.Join(err, printReport(c.Command, outcome)); err != nil || !outcome.Failed() {
				return nil, err
			}
			return nil, reportedFailure(errors.New("dead letters are left"))
		})
	flags := cmd.Flags()
	flags.StringVar(&retry.ID, "id", "", "only the dead letter with this `ID`")
	flags.BoolVar(&retry.Force, "force", false, "call it even for a change whose condition cannot be judged")
	flags.BoolVar(&retry.Discard, "discard", false, "remove the dead letters and the recorded gaps, and call nothing")
	cmd.MarkFlagsMutuallyExclusive("force", "discard")
	return cmd
}

func triggersRescanCommand() *cobra.Command {
	var request ops.SnapshotRequest
	var noWait bool
	cmd := &cobra.Command{
		Use:   "rescan NAME",
		Short: "Fire one trigger for the documents as they are now",
		Long: "Have the leader publish a copy of a trigger's collection, whose documents fire only that trigger.\n\n" +
			"Its condition must not use before or changed. tailrace snapshot --cancel ends it.",
		Example:           "  tailrace triggers rescan welcome --updated-since 6h --field createdAt",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, names []string) error {
			cfg, triggers, err := loadTriggers(cmd, names)
			if err != nil {
				return err
			}
			t := triggers[0]
			request.Namespaces = []string{t.Collection.String()}
			request.Sinks = []string{cfg.TriggerSink().Name}
			job, err := request.Job()
			if err := cmp.Or(t.CheckRescan(), err); err != nil {
				return err
			}
			job.Trigger = t.Name
			return withClient(cmd, func(client ops.Client) error {
				if err := app.TriggerOperator(cfg).Subscribe(cmd.Context(), t); err != nil {
					return err
				}
				return runSnapshot(cmd, client, job, !noWait)
			})
		},
	}
	addCopyFlags(cmd, &request, &noWait)
	addKeyFlags(cmd, kafkaBrokersFlag)
	return cmd
}

// loadTriggers returns the configured triggers that have these names, or all of them.
func loadTriggers(cmd *cobra.Command, names []string) (*config.Config, []trigger.Trigger, error) {
	cfg, err := loadConfig(cmd, config.NeedTriggers)
	if err != nil {
		return nil, nil, err
	}
	triggers, err := trigger.Named(cfg.Webhooks(), names...)
	return cfg, triggers, err
}

// triggersArgs is what a subcommand's arguments are.
type triggersArgs int

const (
	// anyNames is any number of triggers' names. No name means all triggers.
	anyNames triggersArgs = iota
	oneName
	nameAndID
)

func wantNameAndID(cmd *cobra.Command, args []string) error {
	if len(args) == 2 {
		return nil
	}
	hint := "tailrace triggers list shows them"
	if cmd.Name() == "discard" {
		hint += ", and tailrace triggers retry NAME --discard removes all"
	}
	return fmt.Errorf("want a trigger's name and a dead letter's id; %s", hint)
}

// triggersCall is one run of a subcommand.
type triggersCall struct {
	*cobra.Command
	operator trigger.Operator
	triggers []trigger.Trigger
	id       string
}

// triggersSubcommand returns a command that prints what act returns, unless that is nil.
func triggersSubcommand(use, short string, takes triggersArgs, act func(triggersCall) (textual, error)) *cobra.Command {
	counts := map[triggersArgs]cobra.PositionalArgs{oneName: cobra.ExactArgs(1), nameAndID: wantNameAndID}
	cmd := &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              counts[takes],
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, names []string) error {
			call := triggersCall{Command: cmd}
			if takes == nameAndID {
				names, call.id = names[:1], names[1]
			}
			if takes == nameAndID && call.id == "" {
				return errors.New("the dead letter's id is empty")
			}
			cfg, triggers, err := loadTriggers(cmd, names)
			if err != nil {
				return err
			}
			call.operator, call.triggers = app.TriggerOperator(cfg), triggers
			report, err := act(call)
			if err == nil && report != nil {
				err = printReport(cmd, report)
			}
			return usageOrFailure(err)
		},
	}
	addJSONFlag(cmd)
	addKeyFlags(cmd, nameFlag, natsURLFlag, kafkaBrokersFlag)
	return cmd
}
