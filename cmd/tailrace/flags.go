package main

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tailrace/internal/config"
	"tailrace/internal/logging"
)

const (
	configFlag = "config"
	watchFlag  = "watch"
	jsonFlag   = "json"
)

// keyFlag is a flag that sets a configuration key.
type keyFlag struct{ name, key, usage string }

var (
	nameFlag           = keyFlag{"name", "name", "the pipeline's `NAME`"}
	mongoURIFlag       = keyFlag{"mongo-uri", "source.uri", "MongoDB's `URI`"}
	startFlag          = keyFlag{"start", "source.start", "where to begin with no checkpoint: now, or an RFC 3339 `TIME`"}
	natsURLFlag        = keyFlag{"nats-url", "sink.nats.url", "the NATS `URL`"}
	kafkaBrokersFlag   = keyFlag{"kafka-brokers", "sink.kafka.brokers", "Kafka's `ADDRESSES`, with commas between them"}
	embeddedListenFlag = keyFlag{"embedded-listen", "embedded.listen", "the embedded broker's `ADDRESS`"}
	dataDirFlag        = keyFlag{"data-dir", "embedded.data_dir", "the `FOLDER` of the embedded broker and its checkpoint"}
	httpListenFlag     = keyFlag{"http-listen", "http.listen", "the `ADDRESS` of the HTTP routes"}
	logLevelFlag       = keyFlag{"log-level", "log.level", "the `LEVEL`: debug, info, warn or error"}
)

const keyAnnotation = "key"

func addKeyFlags(cmd *cobra.Command, flags ...keyFlag) {
	for _, f := range flags {
		cmd.Flags().String(f.name, "", f.usage+" ("+f.key+")")
		bindKey(cmd, f.name, f.key)
	}
}

func addWatchFlag(cmd *cobra.Command) {
	cmd.Flags().StringArray(watchFlag, nil, "a `NAMESPACE` or pattern to watch, such as shop.orders or 'shop.*'; may be repeated")
}

func addEmbeddedFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().Bool("embedded", false, usage+" (embedded.enabled)")
	bindKey(cmd, "embedded", "embedded.enabled")
}

func bindKey(cmd *cobra.Command, flag, key string) {
	cmd.Flags().Lookup(flag).Annotations = map[string][]string{keyAnnotation: {key}}
}

// load reads the configuration with cmd's flags on top, and makes the logger.
func load(cmd *cobra.Command, need config.Need) (*config.Config, logging.Logger, error) {
	cfg, err := config.Load(inputs(cmd, need))
	if err != nil {
		return nil, logging.Logger{}, err
	}
	return cfg, logging.New(os.Stderr, cfg.Log.Level, cfg.Log.Format), nil
}

func inputs(cmd *cobra.Command, need config.Need) config.Inputs {
	in := config.Inputs{Environ: os.Environ(), Need: need}
	in.File, _ = cmd.Flags().GetString(configFlag)
	in.Watch, _ = cmd.Flags().GetStringArray(watchFlag)
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if key := f.Annotations[keyAnnotation]; key != nil {
			in.Flags = append(in.Flags, config.Flag{Name: f.Name, Key: key[0], Value: f.Value.String()})
		}
	})
	return in
}

func completeWith(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}
