package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/event"
	"tailrace/internal/logging"
	"tailrace/internal/message"
	"tailrace/internal/ops"
	"tailrace/internal/read"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/internal/tail"
)

// errLimitReached ends the reading after --limit messages.
var errLimitReached = errors.New("enough")

type tailFlags struct {
	namespaces []string
	ops        []string
	fromStart  bool
	noFollow   bool
	json       bool
	sink       string
	limit      uint
	ids        []string
	since      string
}

func tailCommand() *cobra.Command {
	var f tailFlags
	cmd := &cobra.Command{
		Use:   "tail [NAMESPACE...]",
		Short: "Show the changes in the broker",
		Long: "Show the changes in the broker: a coloured summary on a terminal, " +
			"and whole events as JSON Lines in a pipe.\n\n" +
			"With no configuration it reads the embedded broker.",
		Example: "  tailrace tail\n" +
			"  tailrace tail shop.orders --op insert,delete\n" +
			"  tailrace tail shop.orders --id 42 --since 1h\n" +
			"  tailrace tail 'shop.*' --from-start --no-follow | jq .documentKey",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			f.namespaces = append(f.namespaces, args...)
			return f.run(cmd)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.namespaces, "ns", nil, "show only this `NAMESPACE` or pattern, as an argument does")
	flags.StringSliceVar(&f.ops, "op", nil, "show only these `OPERATIONS`: "+strings.Join(opNames(), ", "))
	flags.BoolVar(&f.fromStart, "from-start", false, "begin with the oldest message, not with the next new one")
	flags.BoolVar(&f.noFollow, "no-follow", false, "exit at the end of what is there; implies --from-start")
	flags.StringArrayVar(&f.ids, idFlag, nil,
		"show only the document with this _id, in Extended `JSON`; implies --from-start")
	flags.StringVar(&f.since, "since", "", "begin with the changes from this `TIME` on: RFC 3339, or an age such as 1h")
	flags.UintVarP(&f.limit, "limit", "n", 0, "exit after `N` messages")
	flags.BoolVar(&f.json, jsonFlag, false, "write JSON Lines on a terminal too")
	flags.StringVar(&f.sink, sinkFlag, "", "the `NAME` of the sink to read; by default nats, or else kafka")
	completeWith(cmd, sinkFlag, config.NATSSink, config.KafkaSink)
	addKeyFlags(cmd, nameFlag, natsURLFlag, kafkaBrokersFlag)
	completeWith(cmd, "op", opNames()...)
	return cmd
}

func (f tailFlags) run(cmd *cobra.Command) error {
	filter, err := f.filter()
	if err != nil {
		return err
	}
	cfg, err := loadConfig(cmd, config.NeedBroker)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed(kafkaBrokersFlag.name) {
		f.sink = cmp.Or(f.sink, config.KafkaSink)
	}
	sink, err := app.SinkFlag(cfg, f.sink)
	if err != nil {
		return err
	}

	log := newLogger(cfg).Logger
	for _, pattern := range filter.Namespaces {
		if !sink.MayGet(pattern) {
			log.Warn("the sink's entries select none of this", "sink", sink.Name, "namespace", pattern.String())
		}
	}
	width, _, _ := term.GetSize(int(os.Stdout.Fd())) // zero in a pipe
	printer := tail.Printer{
		Out:    os.Stdout,
		JSON:   f.json || !logging.IsTerminal(os.Stdout),
		Colour: logging.Colourful(os.Stdout),
		Width:  width,
		Log:    log,
	}
	selection, err := f.selection(cmd, sink)
	if err != nil {
		return err
	}
	selection.Log = log
	opts := read.Options{
		Filter: filter, Follow: !f.noFollow, Log: log,
		FromStart: f.fromStart || f.noFollow || selection.Document != nil || !selection.Since.IsZero(),
		Since:     selection.ReadFrom(),
	}
	var printed uint
	schemas := app.Registry(sink)
	err = app.Broker(cfg, sink).Read(cmd.Context(), opts, func(m message.Message) error {
		if !selection.Has(m) {
			return nil
		}
		if id, inAvro := m.SchemaID(); inAvro && sink.UsesAvro() {
			schema, err := schemas.Schema(cmd.Context(), id)
			if err != nil {
				return err
			}
			m.Schema = schema
		}
		if err := printer.Print(m); err != nil {
			return err
		}
		printed++
		if printed == f.limit {
			return errLimitReached
		}
		return nil
	})
	if errors.Is(err, errLimitReached) {
		return nil
	}
	return failed(err)
}

func (f tailFlags) selection(cmd *cobra.Command, sink *config.Sink) (selection *tail.Selection, err error) {
	selection = &tail.Selection{}
	if cmd.Flags().Changed("since") {
		selection.Since, err = ops.ParseTimeOrAge(f.since)
		if err != nil {
			return nil, fmt.Errorf("--since: %w", err)
		}
	}
	ids, err := parseIDs(f.ids)
	if len(ids) == 0 {
		return selection, err
	}
	// Only a hashed _id needs the pipeline's rules and key, which a consumer's host may not have.
	selection.Document = app.Matcher(ids, seal.Keyring{}, sink)
	if whole, err := loadConfig(cmd, config.NeedPipeline); err == nil && whole.Sink[sink.Name] != nil {
		selection.Document = app.Matcher(ids, whole.Keys, whole.Sink[sink.Name])
	}
	return selection, nil
}

func (f tailFlags) filter() (message.Filter, error) {
	var filter message.Filter
	for _, text := range f.namespaces {
		pattern, err := rules.ParsePattern(text)
		if err != nil {
			return filter, fmt.Errorf("namespace %q: %w", text, err)
		}
		filter.Namespaces = append(filter.Namespaces, pattern)
	}
	for _, op := range f.ops {
		if !slices.Contains(opNames(), op) {
			return filter, fmt.Errorf("--op: %q is not one of %s", op, strings.Join(opNames(), ", "))
		}
		filter.Ops = append(filter.Ops, event.Op(op))
	}
	return filter, nil
}

func opNames() []string {
	var names []string
	for _, op := range event.Ops() {
		names = append(names, string(op))
	}
	return names
}
