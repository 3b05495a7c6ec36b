package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// The risks that a topic can run. Each is a warning, with a place for the topics' names.
const (
	riskOneReplica = "one replica, so a lost broker loses acknowledged messages: %s; " +
		"set sink.kafka.replicas = 3, and reassign the partitions that exist"
	riskOneInSync = "min.insync.replicas is 1, so a message can be acknowledged by one broker: %s; " +
		`set topic_config = { "min.insync.replicas" = 2 } and run tailrace provision`
)

// checker is one preflight of a cluster. It changes nothing there.
type checker struct {
	opts   Options
	client *kafkaconn.Conn
	admin  *kadm.Client
	topics *topicAdmin
	report *preflight.Report
	// atRisk has, for each risk, the topics that run it.
	atRisk map[string][]string
	// keysChecked counts the topics that checkKeys has read.
	keysChecked int
}

// Preflight implements preflight.Checker.
func (s *Sink) Preflight(ctx context.Context, report *preflight.Report) {
	topics, err := dialTopicAdmin(ctx, s.opts)
	if report.Failed(err) {
		return
	}
	defer topics.client.Close()
	c := checker{
		opts:   s.opts,
		client: topics.client,
		admin:  kadm.NewClient(topics.client.Client),
		topics: topics,
		report: report,
		atRisk: map[string][]string{},
	}
	if err := s.Validate(ctx); fault.IsFatal(err) { // any other is the source's to report
		report.Failed(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 6*kafkaconn.Timeout)
	defer cancel()
	if err := c.checkCluster(ctx); err != nil {
		report.Failed(err)
		return
	}
	c.checkTopics(ctx, s.names)
	c.warnOfRisks()
}

func (c *checker) checkCluster(ctx context.Context) error {
	if err := c.topics.readLimits(ctx); err != nil {
		return err
	}
	versions, err := c.admin.ApiVersions(ctx)
	if err != nil {
		return c.client.Explain("describe the cluster", err)
	}
	for _, broker := range versions.Sorted() {
		if broker.Err == nil {
			c.report.Fact("Kafka (protocol %s) has %d brokers", broker.VersionGuess(), c.topics.limits.brokers)
			break
		}
	}
	if c.opts.Delivery == sink.ExactlyOnce {
		c.checkTransactions(ctx)
	}
	return nil
}

func (c *checker) checkTransactions(ctx context.Context) {
	if c.report.Failed(c.topics.whyNoTransactions(ctx)) {
		return
	}
	// Asking for the coordinator would make Kafka create its transaction log, so that is done only if the log exists.
	if c.topics.lacksTransactionLog(ctx) {
		return
	}
	err := c.admin.FindTxnCoordinators(ctx, c.opts.transactionalID()).Error()
	if errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		c.report.Failed(c.client.Explain("start a transaction", err))
	}
}

// checkTopics checks Tailrace's own topics, and those of the collections.
func (c *checker) checkTopics(ctx context.Context, names *names) {
	collectionTopics := slices.Sorted(slices.Values(names.topics()))
	if supported, err := c.client.Supports(ctx, kmsg.DescribeConfigs); err == nil && !supported {
		c.report.Warn("this Kafka does not report its topics' settings; see for yourself that %s is compacted, "+
			"and that %s is not, and keeps records as long as the collections' topics do",
			c.opts.positionTopic(), c.opts.largeTopic())
	}
	c.checkTopic(ctx, c.opts.positionTopic(), positionSpec, kadm.OpRead)
	c.checkTopic(ctx, c.opts.metaTopic(), metaSpec)
	if c.opts.Transactions != "" {
		c.checkTopic(ctx, c.opts.Transactions, metaSpec)
	}
	if c.opts.Topics.Any(wire.Template.VariesByMessage) {
		c.report.Fact("topics that documents name are created with their first message, up to %d of them; "+
			"the Kafka user needs the ACL to create them", c.opts.MaxTopics)
	}

	// planned is what a topic that Tailrace creates will be like.
	planned := map[string]string{
		keyMaxBytes:     c.topics.limits.config["message.max.bytes"],
		keySegmentBytes: c.topics.limits.config["log.segment.bytes"],
		keyRetention:    strconv.FormatInt((7 * 24 * time.Hour).Milliseconds(), 10), // Kafka's default
	}
	maps.Copy(planned, c.opts.TopicConfig)
	var rooms []int
	longestRetention := int64(0)
	for _, name := range collectionTopics {
		owner := names.owners[wire.AsKafkaCompares(name)]
		t, exists := c.checkTopic(ctx, name, c.opts.collectionSpec(owner.first))
		if !exists {
			longestRetention = longerRetention(longestRetention, kafkaconn.RetentionOf(planned))
			continue
		}
		c.checkKeys(ctx, name, owner.first, names.shared(owner.template))
		rooms = append(rooms, t.maxBytes)
		longestRetention = longerRetention(longestRetention, t.retention)
		if t.maxBytes < sink.LeastLimit {
			c.report.Failed(fault.Fatalf("the topic %s has no room for even a reference to a message", name).
				Fixf("raise its max.message.bytes and segment.bytes to 4096 or more"))
		}
	}
	if len(collectionTopics) == 0 {
		longestRetention = kafkaconn.RetentionOf(planned)
	}
	c.checkLarge(ctx, longestRetention)

	if rooms == nil && planned[keyMaxBytes] != "" {
		rooms = append(rooms, c.topics.limits.batchRoom(planned))
	}
	largestMessage := 0
	if rooms != nil {
		c.report.Fact("Kafka takes messages of up to %s", byteCount(slices.Min(rooms)))
		largestMessage = slices.Max(rooms)
	}
	for _, name := range slices.Sorted(maps.Keys(c.opts.Journals)) {
		c.checkJournal(ctx, name, largestMessage)
	}
}

// checkLarge checks the topic for the large bodies of stubs that are kept for stubRetention.
func (c *checker) checkLarge(ctx context.Context, stubRetention int64) {
	t, exists := c.checkTopic(ctx, c.opts.largeTopic(), largeSpec(stubRetention))
	if !exists || t.compacted || t.keeps(stubRetention) {
		return
	}
	retention := strconv.FormatInt(chunkRetention(stubRetention), 10)
	c.report.Warn("the topic %s would drop large messages before their stubs, and Tailrace stops at the first one "+
		"unless it may change that; tailrace provision sets its retention.ms to %s", t.name, retention)
	c.planChanges(t.name, map[string]string{keyRetention: retention})
}

// checkJournal checks a trigger's topic. The triggers may have a user of their own, so this one needs no ACL on it.
func (c *checker) checkJournal(ctx context.Context, name string, largestMessage int) {
	want := topicSpec{own: true, TopicSpec: c.opts.Journals[name]}
	t, err := c.topics.describe(ctx, name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		config, err := c.client.ValidateTopic(ctx, name, c.topics.withDurability(want))
		if !errors.Is(err, kerr.TopicAuthorizationFailed) {
			c.report.Failed(c.client.Explain("create the topic "+name, err))
			c.planTopic(name, want, config)
		}
		return
	}
	if err != nil {
		c.report.Warn("%v", c.client.Explain("describe a trigger's topic "+name, err))
		return
	}
	c.planCorrection(t, want, kafkaconn.CheckJournal(name, t.config))
	if t.maxBytes < largestMessage {
		c.report.Warn("the topic %s has no room for the dead letter of a message over %s, at which its trigger "+
			"would stop; raise its max.message.bytes to %d", name, byteCount(t.maxBytes), largestMessage)
	}
}

// checkTopic plans to create or correct a topic, and checks that the user may write to it and do what else it needs.
func (c *checker) checkTopic(
	ctx context.Context, name string, want topicSpec, needs ...kadm.ACLOperation,
) (t topic, exists bool) {
	t, err := c.topics.describe(ctx, name)
	denied := errors.Is(err, kerr.TopicAuthorizationFailed)
	if denied || errors.Is(err, kerr.UnknownTopicOrPartition) {
		c.planCreation(ctx, name, want, denied)
		return t, false
	}
	if err != nil {
		c.report.Failed(c.client.Explain("describe the topic "+name, err))
		return t, false
	}
	c.noteRisk(name, t.replicas, t.config[keyMinInSync])
	c.checkACLs(ctx, name, append(needs, kadm.OpWrite))
	if !want.own && want.Partitions != 0 && want.Partitions != t.partitions {
		c.report.Warn("the topic %s has %d partitions, not %d, and is left so because a change would move keys; "+
			"change it only if no consumer needs their order", name, t.partitions, want.Partitions)
	}
	var unusable error
	switch name {
	case c.opts.positionTopic():
		unusable = checkPositionTopic(t)
	case c.opts.largeTopic():
		unusable = checkLargeTopic(t)
	default:
		if !want.own {
			unusable = c.opts.checkTable(t)
		}
	}
	c.planCorrection(t, want, unusable)
	return t, true
}

func (c *checker) checkACLs(ctx context.Context, name string, needs []kadm.ACLOperation) {
	listed, err := c.admin.ListTopics(kadm.WithAuthorizedOps(ctx), name)
	allowed := listed[name].AuthorizedOperations
	if err != nil || len(allowed) == 0 {
		return // the broker does not say
	}
	for _, need := range needs {
		if !slices.Contains(allowed, need) {
			doing := strings.ToLower(need.String()) + " the topic " + name
			c.report.Failed(c.client.Explain(doing, kerr.TopicAuthorizationFailed))
		}
	}
}

func (c *checker) noteRisk(name string, replicas int, minInSync string) {
	if replicas == 1 {
		c.atRisk[riskOneReplica] = append(c.atRisk[riskOneReplica], name)
	} else if replicas > 1 && minInSync == "1" {
		c.atRisk[riskOneInSync] = append(c.atRisk[riskOneInSync], name)
	}
}

func (c *checker) warnOfRisks() {
	const shown = 3
	for _, risk := range slices.Sorted(maps.Keys(c.atRisk)) {
		names := c.atRisk[risk]
		if more := len(names) - shown; more > 0 {
			names = append(slices.Clone(names[:shown]), fmt.Sprintf("%d more topics", more))
		}
		c.report.Warn(strings.Replace(risk, "sink.kafka.", c.opts.key(""), 1), strings.Join(names, ", "))
	}
}
