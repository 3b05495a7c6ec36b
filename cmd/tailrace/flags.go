package main

import (
	"github.com/spf13/cobra"
)

const (
	configFlag = "config"
	watchFlag  = "watch"
	jsonFlag   = "json"
	yesFlag    = "yes"
	sinkFlag   = "sink"
	idFlag     = "id"
)

// keyFlag is a flag that sets a configuration key.
type keyFlag struct{ name, key, usage string }

var (
	nameFlag         = keyFlag{"name", "name", "the pipeline's `NAME`"}
	mongoURIFlag     = keyFlag{"mongo-uri", "source.uri", "MongoDB's `URI`"}
	startFlag        = keyFlag{"start", "source.start", "where to begin with no checkpoint: now, or an RFC 3339 `TIME`"}
	natsURLFlag      = keyFlag{"nats-url", "sink.nats.url", "the NATS `URL`"}
	kafkaBrokersFlag = keyFlag{"kafka-brokers", "sink.kafka.brokers", "Kafka's `ADDRESSES`, with commas between them"}
	logLevelFlag     = keyFlag{"log-level", "log.level", "the `LEVEL`: debug, info, warn or error"}

	embeddedListenFlag = keyFlag{"embedded-listen", "embedded.listen", "the embedded broker's `ADDRESS`"}
	httpListenFlag     = keyFlag{"http-listen", "http.listen", "the `ADDRESS` of the HTTP routes"}
	realtimeListenFlag = keyFlag{"listen", "realtime.listen", "the `ADDRESS` that browsers connect to"}

	dataDirFlag = keyFlag{"data-dir", "embedded.data_dir", "the `FOLDER` of the embedded broker and its checkpoint"}
)

// keyAnnotation is where a flag keeps the configuration key that it sets.
const keyAnnotation = "key"

func addKeyFlags(cmd *cobra.Command, flags ...keyFlag) {
	for _, f := range flags {
		cmd.Flags().String(f.name, "", f.usage+" ("+f.key+")")
		bindKey(cmd, f.name, f.key)
	}
}

func addWatchFlag(cmd *cobra.Command) {
	cmd.Flags().StringArray(watchFlag, nil,
		"a `NAMESPACE` or pattern to watch, such as shop.orders or 'shop.*'; may be repeated")
}

func addEmbeddedFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().Bool("embedded", false, usage+" (embedded.enabled)")
	bindKey(cmd, "embedded", "embedded.enabled")
}

func bindKey(cmd *cobra.Command, flag, key string) {
	cmd.Flags().Lookup(flag).Annotations = map[string][]string{keyAnnotation: {key}}
}

func addJSONFlag(cmd *cobra.Command) { cmd.Flags().Bool(jsonFlag, false, "write JSON") }

// addRecordFlags adds the flags that say where a pipeline's checkpoint record is.
func addRecordFlags(cmd *cobra.Command) {
	addEmbeddedFlag(cmd, "use the checkpoint file of an embedded instance")
	addKeyFlags(cmd, nameFlag, mongoURIFlag, natsURLFlag, dataDirFlag)
}

// addServerFlags adds the flags of a command that reports on MongoDB, the checkpoint's store and the brokers.
func addServerFlags(cmd *cobra.Command) {
	addJSONFlag(cmd)
	addWatchFlag(cmd)
	addRecordFlags(cmd)
	addKeyFlags(cmd, kafkaBrokersFlag)
}

// completeWith gives the values that a shell offers for a flag.
func completeWith(cmd *cobra.Command, flag string, values ...string) {
	complete := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(flag, complete) // the flag exists
}
