package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"tailrace/internal/fault"
)

// TopicSpec is how to create a topic.
type TopicSpec struct {
	// Partitions and Replicas are the broker's defaults if they are zero.
	Partitions, Replicas int
	// Config is what the topic must have.
	Config map[string]string
	// Preferred has sets of further settings, the best first, of which the topic gets the first that the cluster
	// allows. Hosted services bound some settings and forbid others, and a client can learn that only by trying.
	Preferred []map[string]string
}

// Configs returns the whole configurations to try, in order.
func (s TopicSpec) Configs() []map[string]string {
	if len(s.Preferred) == 0 {
		return []map[string]string{s.Config}
	}
	var configs []map[string]string
	for _, preferred := range s.Preferred {
		config := maps.Clone(preferred)
		maps.Copy(config, s.Config)
		configs = append(configs, config)
	}
	return configs
}

// CreateTopic creates a topic, unless it exists.
func (k *Conn) CreateTopic(ctx context.Context, name string, spec TopicSpec) error {
	_, err := k.createTopic(ctx, name, spec, kadm.NewClient(k.Client).CreateTopics)
	return err
}

// ValidateTopic says whether CreateTopic would work, and with which configuration. It changes nothing.
func (k *Conn) ValidateTopic(ctx context.Context, name string, spec TopicSpec) (map[string]string, error) {
	return k.createTopic(ctx, name, spec, kadm.NewClient(k.Client).ValidateCreateTopics)
}

// creator is kadm's CreateTopics or ValidateCreateTopics.
type creator func(context.Context, int32, int16, map[string]*string, ...string) (kadm.CreateTopicResponses, error)

func (k *Conn) createTopic(
	ctx context.Context, name string, spec TopicSpec, send creator,
) (config map[string]string, err error) {
	const brokerDefault = -1
	partitions := int32(cmp.Or(spec.Partitions, brokerDefault))
	replicas := int16(cmp.Or(spec.Replicas, brokerDefault))
	var reason string
	for _, config = range spec.Configs() {
		settings := map[string]*string{}
		for key, value := range config {
			settings[key] = &value
		}
		replies, errSend := send(ctx, partitions, replicas, settings, name)
		err = cmp.Or(errSend, replies[name].Err)
		reason = cmp.Or(replies[name].ErrMessage, "it gives no reason")
		if !IsRefusal(err) {
			break
		}
	}
	refused := fault.Fatalf("Kafka refuses to create the topic %s: %s", name, reason)
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists):
		return config, nil
	case errors.Is(err, kerr.InvalidTopicException):
		return config, refused.Fixf(`change %s.prefix, or give a collection another topic, `+
			`with topic = "…" in a [[collection]] of that name`, k.section)
	case IsRefusal(err), errors.Is(err, kerr.InvalidReplicationFactor), errors.Is(err, kerr.InvalidPartitions):
		return config, refused.Fixf("correct partitions, replicas or topic_config under [%s] if that reason "+
			"names one, or else have an administrator create the topic; docs/kafka.md says what each needs", k.section)
	}
	return config, err
}

// IsRefusal reports whether Kafka has said that it does not allow a topic's settings.
func IsRefusal(err error) bool {
	refusals := []error{kerr.PolicyViolation, kerr.InvalidConfig, kerr.InvalidRequest}
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

// TopicConfig returns the settings that the broker reports for a topic. Event Hubs may report none.
func (k *Conn) TopicConfig(ctx context.Context, name string) (map[string]string, error) {
	all, err := kadm.NewClient(k.Client).DescribeTopicConfigs(ctx, name)
	if err != nil {
		if supported, errAsking := k.Supports(ctx, kmsg.DescribeConfigs); errAsking == nil && !supported {
			return map[string]string{}, nil
		}
		return nil, err
	}
	described, err := all.On(name, nil)
	return ConfigOf(described), cmp.Or(err, described.Err)
}

// ConfigOf returns the settings of a topic or a broker by name.
func ConfigOf(described kadm.ResourceConfig) map[string]string {
	config := map[string]string{}
	for _, c := range described.Configs {
		config[c.Key] = c.MaybeValue()
	}
	return config
}

// Forever is the retention of a topic that removes no record for its age.
const Forever = -1

// RetentionOf returns how long a topic with these settings keeps a record at most, in milliseconds, or Forever.
func RetentionOf(config map[string]string) int64 {
	millis, err := strconv.ParseInt(config["retention.ms"], 10, 64)
	if err != nil || millis < 0 || config["cleanup.policy"] == "compact" {
		return Forever
	}
	return millis
}

// CheckJournal fails if a trigger's topic with these settings would lose its entries.
func CheckJournal(name string, config map[string]string) error {
	if RetentionOf(config) == Forever {
		return nil
	}
	return fault.Fatalf("the topic %s would delete dead letters when they are old", name).
		Fixf(`run "tailrace provision --yes" to set its cleanup.policy to compact`)
}

// Topics lists all that exist now. The client's cache would leave out one that has just been made, and a reader would
// take that for a topic without records.
func (k *Conn) Topics(ctx context.Context) (kadm.TopicDetails, error) {
	if _, err := k.RequestCachedMetadata(ctx, kmsg.NewPtrMetadataRequest(), time.Nanosecond); err != nil {
		return nil, err
	}
	return kadm.NewClient(k.Client).ListTopics(ctx)
}
