package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/fault"
)

const (
	keyMaxBytes = "max.message.bytes"
	// unmarkedJournalBytes is the max.message.bytes of a journal from a release that wrote no mark in it. No later one
	// asks for that number.
	unmarkedJournalBytes = 65 << 20
)

// JournalTopic returns the name of a trigger's topic and group, and how to create the topic. It takes entries as large
// as any message if it may, and otherwise as large as the hosted services allow.
func (b Broker) JournalTopic(trigger string) (string, kafkaconn.TopicSpec) {
	spec := kafkaconn.TopicSpec{
		Partitions: 1,
		Replicas:   b.Replicas,
		Config:     map[string]string{"cleanup.policy": "compact"},
	}
	if b.MinInSync != "" {
		spec.Config["min.insync.replicas"] = b.MinInSync
	}
	for _, size := range []int{largestEntry, 32 << 20, 20 << 20, 8 << 20} {
		spec.Preferred = append(spec.Preferred, map[string]string{keyMaxBytes: strconv.Itoa(size)})
	}
	spec.Preferred = append(spec.Preferred, map[string]string{})
	return b.OwnTopic() + ".trigger." + trigger, spec
}

// subscribe starts a new trigger at the end of the topics that exist. Any other partition is read from its start.
//
// A record in the journal shows that this has been done. The topic alone does not, as an administrator can have made
// it. The record is written last. A crash before that leaves the offsets committed or not, and the next attempt commits
// them only if there are none. If the record came first, a crash would leave a group without offsets, which would call
// the webhook for all that the topics hold.
func (q *connection) subscribe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	end, err := q.journal.end(ctx)
	if errors.Is(err, kafkaconn.ErrNoTopic) {
		return q.subscribeAndCreate(ctx)
	}
	if err != nil {
		return err
	}
	config, errConfig := q.client.TopicConfig(ctx, q.name)
	denied := errors.Is(errConfig, kerr.TopicAuthorizationFailed)
	if errConfig != nil && !denied {
		return errConfig
	}
	if err := kafkaconn.CheckJournal(q.name, config); err != nil || end > 0 {
		return err
	}
	committed, err := q.hasOffsets(ctx)
	switch {
	case err != nil:
	case committed, config[keyMaxBytes] == strconv.Itoa(unmarkedJournalBytes):
		// It has subscribed, perhaps before there was any topic, and must not skip what has come since.
	case denied && q.groupExists(ctx):
		// It joins its group only after it has subscribed.
	case denied:
		err = fault.Fatalf("the Kafka user may not describe the topic %s, "+
			"which shows whether its trigger is new", q.name).
			Fixf("allow it DescribeConfigs on that topic")
	default:
		err = q.commitEnds(ctx)
	}
	if err != nil {
		return err
	}
	return q.markSubscribed(ctx)
}

func (q *connection) subscribeAndCreate(ctx context.Context) error {
	committed, err := q.hasOffsets(ctx)
	if err == nil && !committed {
		err = q.commitEnds(ctx)
	}
	if err != nil {
		return err
	}
	if err := q.client.CreateTopic(ctx, q.name, q.spec); err != nil {
		return err
	}
	return q.markSubscribed(ctx)
}

// markSubscribed writes a record that is no entry, as it has no headers. It has a value, so compaction keeps it.
func (q *connection) markSubscribed(ctx context.Context) error {
	return q.journal.write(ctx, kgo.Record{Key: []byte("subscribed"), Value: []byte("true")})
}

func (q *connection) hasOffsets(ctx context.Context) (bool, error) {
	committed, err := q.admin.FetchOffsets(ctx, q.name)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return false, nil
	}
	return len(committed) > 0, err
}

func (q *connection) groupExists(ctx context.Context) bool {
	groups, err := q.admin.DescribeGroups(ctx, q.name)
	group, described := groups[q.name]
	return err == nil && described && group.Err == nil && group.State != "Dead"
}

// commitEnds puts the group at the end of its topics.
func (q *connection) commitEnds(ctx context.Context) error {
	topics, err := q.topics(ctx)
	if err != nil || len(topics) == 0 {
		return err
	}
	ends, err := q.admin.ListCommittedOffsets(ctx, topics...)
	if err := cmp.Or(err, ends.Error()); err != nil {
		return err
	}
	return q.admin.CommitAllOffsets(ctx, q.name, ends.Offsets())
}
