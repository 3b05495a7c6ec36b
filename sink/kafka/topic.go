package kafka

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/retry"
)

// topic is what matters about a topic as it is in the broker.
type topic struct {
	name, id             string
	partitions, replicas int
	config               map[string]string
	// maxBytes bounds a batch of records.
	maxBytes int
	// retention is how long a record is kept at most, in milliseconds, or forever.
	retention int64
	compacted bool
	// unchangeable says that Kafka has refused to change its configuration.
	unchangeable bool
}

const (
	forever = kafkaconn.Forever

	keyMinInSync    = "min.insync.replicas"
	keyPolicy       = "cleanup.policy"
	keyRetention    = "retention.ms"
	keyMaxBytes     = "max.message.bytes"
	keySegmentBytes = "segment.bytes"
)

// knownID is the topic's id, or "" from a broker that gives all topics an id of zeros.
func (t topic) knownID() string {
	if strings.Trim(t.id, "0") == "" {
		return ""
	}
	return t.id
}

// topicSpec is how to create a topic.
type topicSpec struct {
	kafkaconn.TopicSpec
	// own marks one of Tailrace's own topics, which work with any number of partitions.
	own bool
}

var metaSpec = topicSpec{own: true, TopicSpec: kafkaconn.TopicSpec{Partitions: 1}}

func (o Options) collectionSpec(ns event.Namespace) topicSpec {
	if o.CollectionSpec != nil {
		return topicSpec{TopicSpec: o.CollectionSpec(ns)}
	}
	return topicSpec{TopicSpec: kafkaconn.TopicSpec{Partitions: o.Partitions, Config: o.TopicConfig}}
}

// topicAdmin finds, creates and changes topics. It is safe for concurrent use.
type topicAdmin struct {
	client *kafkaconn.Conn
	opts   Options
	limits limits

	mu sync.Mutex
	// known has the topics that ensure has returned.
	known map[string]topic
}

func (a *topicAdmin) lookup(name string) (topic, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t, ok := a.known[name]
	return t, ok
}

func (a *topicAdmin) remember(t topic) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.known[t.name] = t
}

// batchLimit keeps the client's batches within each topic's limit. Those of large bodies hold one chunk, so that a
// quota is paid in small steps.
func (a *topicAdmin) batchLimit(name string) int32 {
	const smallest = 512
	t, _ := a.lookup(name)
	limit := t.maxBytes
	if name == a.opts.largeTopic() {
		limit = min(limit, largestChunk+recordRoom)
	}
	return int32(max(limit, smallest))
}

// withDurability gives every topic the replicas and the min.insync.replicas of the collections' topics.
func (a *topicAdmin) withDurability(spec topicSpec) kafkaconn.TopicSpec {
	spec.Replicas = a.opts.Replicas
	if value, set := a.opts.TopicConfig[keyMinInSync]; set {
		config := map[string]string{keyMinInSync: value}
		maps.Copy(config, spec.Config)
		spec.Config = config
	}
	return spec.TopicSpec
}

// ensure returns a topic, which it creates if it is missing. It never changes one.
func (a *topicAdmin) ensure(ctx context.Context, name string, spec topicSpec) (topic, error) {
	if t, ok := a.lookup(name); ok {
		return t, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	t, err := a.describe(ctx, name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = a.client.CreateTopic(ctx, name, a.withDurability(spec))
		if err == nil {
			a.opts.Log.Info("created the topic", "topic", name)
			t, err = a.await(ctx, name)
		}
	}
	if err != nil {
		return t, a.client.Explain("find or create the topic "+name, err)
	}
	a.remember(t)
	return t, nil
}

// await waits for a new topic to reach the brokers.
func (a *topicAdmin) await(ctx context.Context, name string) (topic, error) {
	var t topic
	err := retry.Do(ctx, retry.Every(10*time.Millisecond), func() (err error) {
		t, err = a.describe(ctx, name)
		if err != nil && !kerr.IsRetriable(err) {
			return retry.Permanent(err)
		}
		return err
	})
	if kerr.IsRetriable(err) { // then it is ctx that has ended the wait
		return t, context.Cause(ctx)
	}
	return t, err
}

// metadata asks a broker, and not the client's cache.
func (a *topicAdmin) metadata(ctx context.Context, names ...string) ([]kmsg.MetadataResponseTopic, error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	reply, err := request.RequestWith(ctx, a.client)
	if err != nil {
		return nil, err
	}
	unnamed := func(t kmsg.MetadataResponseTopic) bool { return t.Topic == nil }
	if len(reply.Topics) != len(names) || slices.ContainsFunc(reply.Topics, unnamed) {
		return nil, errors.New("the reply does not have the topics that were asked for")
	}
	return reply.Topics, nil
}

func topicFrom(found kmsg.MetadataResponseTopic) topic {
	t := topic{name: *found.Topic, id: hex.EncodeToString(found.TopicID[:]), partitions: len(found.Partitions)}
	if t.partitions > 0 {
		t.replicas = len(found.Partitions[0].Replicas)
	}
	return t
}

// locate returns a topic without its configuration.
func (a *topicAdmin) locate(ctx context.Context, name string) (topic, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	listed, err := a.metadata(ctx, name)
	if err != nil {
		return topic{}, err
	}
	return topicFrom(listed[0]), kerr.ErrorForCode(listed[0].ErrorCode)
}

// describe returns a topic with its configuration.
func (a *topicAdmin) describe(ctx context.Context, name string) (topic, error) {
	t, err := a.locate(ctx, name)
	if err != nil {
		return t, err
	}
	t.config, err = a.client.TopicConfig(ctx, name)
	t.maxBytes = a.limits.batchRoom(t.config)
	t.compacted = strings.Contains(t.config[keyPolicy], "compact")
	t.retention = kafkaconn.RetentionOf(t.config)
	return t, err
}

func (a *topicAdmin) alter(ctx context.Context, name string, changes ...kadm.AlterConfig) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	replies, err := kadm.NewClient(a.client.Client).AlterTopicConfigs(ctx, changes, name)
	var reply kadm.AlterConfigsResponse
	if err == nil {
		reply, err = replies.On(name, nil)
	}
	err = cmp.Or(err, reply.Err)
	setting := changes[0].Name + " to " + *changes[0].Value
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fault.Fatalf("the topic %s cannot be changed: the Kafka user lacks an ACL on it", name).
			Fixf("set its %s, or allow the user AlterConfigs on it", setting)
	case kafkaconn.IsRefusal(err):
		return fault.Fatalf("Kafka refuses to change the topic %s: %s", name, cmp.Or(reply.ErrMessage, err.Error())).
			Fixf("set its %s with the service's own tools; if it is still empty, deleting it will do", setting)
	}
	return a.client.Explain("change the topic "+name, err)
}

// dialTopicAdmin connects without a transactional id, and so fences nobody.
func dialTopicAdmin(ctx context.Context, opts Options) (*topicAdmin, error) {
	client, err := kafkaconn.Dial(ctx, opts.Cluster)
	if err != nil {
		return nil, err
	}
	assumed := limits{request: cmp.Or(opts.MaxRequestBytes, kafkaconn.LargestRequest), transaction: longestTransaction}
	return &topicAdmin{client: client, opts: opts, limits: assumed, known: map[string]topic{}}, nil
}
