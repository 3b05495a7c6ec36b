package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
)

// census is what the cluster says of some topics now. It is silent about those that the user may not see.
type census struct {
	// topics has those that exist, and missing those that do not.
	topics  map[string]topic
	missing map[string]bool
	ends    map[partitionID]partitionEnd
	// unanswered is why a topic or a partition is not accounted for, or nil if all are.
	unanswered error
}

func newCensus() *census {
	return &census{topics: map[string]topic{}, missing: map[string]bool{}, ends: map[partitionID]partitionEnd{}}
}

func (c *census) noAnswer(about string, err error) {
	if c.unanswered == nil {
		c.unanswered = fmt.Errorf("%s: %w", about, err)
	}
}

// incomplete returns the topics that have a partition without an end, with a cause for that.
func (c *census) incomplete() map[string]error {
	causes := map[string]error{}
	for name, t := range c.topics {
		for number := range int32(t.partitions) {
			if _, listed := c.ends[partitionID{name, number}]; !listed {
				causes[name] = c.unanswered
			}
		}
	}
	return causes
}

// takeCensus finds topics, and the ends of all their partitions.
func (a *topicAdmin) takeCensus(ctx context.Context, names []string) (*census, error) {
	c := newCensus()
	if len(names) == 0 {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	listed, err := a.metadata(ctx, names...)
	if err != nil {
		return nil, err
	}
	var led []partitionID
	for _, found := range listed {
		t := topicFrom(found)
		switch err := kerr.ErrorForCode(found.ErrorCode); {
		case err == nil:
			c.topics[t.name] = t
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			c.missing[t.name] = true
		case !errors.Is(err, kerr.TopicAuthorizationFailed):
			c.noAnswer("the topic "+t.name, err)
		}
		for _, partition := range found.Partitions {
			p := partitionID{t.name, partition.Partition}
			if partition.Leader < 0 {
				c.noAnswer(p.String(), kerr.LeaderNotAvailable)
			} else {
				led = append(led, p)
			}
		}
	}
	a.listEnds(ctx, c, led, highWatermark)
	return c, nil
}

// isolation chooses which end of a partition to ask for.
type isolation int8

const (
	highWatermark isolation = iota
	// lastStable is where the oldest open transaction begins, if there is one.
	lastStable
)

// listEnds asks the partitions' leaders where they end, and adds that to a census that has their topics.
func (a *topicAdmin) listEnds(ctx context.Context, c *census, partitions []partitionID, end isolation) {
	if len(partitions) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	var failure error
	for _, shard := range a.client.RequestSharded(ctx, endsRequest(partitions, end)) {
		reply, answered := shard.Resp.(*kmsg.ListOffsetsResponse)
		if shard.Err != nil || !answered {
			failure = shard.Err
			continue
		}
		for _, t := range reply.Topics {
			for _, listed := range t.Partitions {
				p := partitionID{t.Topic, listed.Partition}
				if err := kerr.ErrorForCode(listed.ErrorCode); err != nil {
					c.noAnswer(p.String(), err)
				} else if listed.Offset >= 0 {
					c.ends[p] = partitionEnd{c.topics[p.topic].knownID(), listed.Offset, listed.LeaderEpoch}
				}
			}
		}
	}
	for _, p := range partitions {
		if _, listed := c.ends[p]; !listed {
			c.noAnswer(p.String(), cmp.Or(failure, errors.New("the reply has no offset for it")))
		}
	}
}

func endsRequest(partitions []partitionID, end isolation) *kmsg.ListOffsetsRequest {
	const latest = -1
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, p := range partitions {
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition = p.number
		asked.Timestamp = latest
		byTopic[p.topic] = append(byTopic[p.topic], asked)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = int8(end)
	for name, asked := range byTopic {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: name, Partitions: asked})
	}
	return request
}

// loss is how a partition came to lack records that it had acknowledged.
type loss int

const (
	deleted loss = iota
	cutBack
)

// describe says what happened to a partition.
func (l loss) describe(p partitionID) string {
	if l == deleted {
		return "the topic " + p.topic + " was deleted"
	}
	return p.String() + " has lost acknowledged records"
}

// compare returns the partitions of a census that lack what was recorded of them. Retention and compaction never move
// a partition's end back, so they do not count.
//
// The end alone is not enough: a log that was cut back can have grown again, even by a batch of our own that was never
// committed. But a log is cut back only as its leader changes or restarts, which begins a new epoch, and Kafka keeps
// the offset at which each epoch ended. If the recorded epoch ended before the recorded offset, records were lost,
// whatever was written afterwards.
func (a *topicAdmin) compare(
	ctx context.Context, c *census, recorded map[partitionID]partitionEnd,
) map[partitionID]loss {
	losses := map[partitionID]loss{}
	var endedEpochs kadm.OffsetForLeaderEpochRequest
	for p, before := range recorded {
		t, exists := c.topics[p.topic]
		now, listed := c.ends[p]
		switch {
		case c.missing[p.topic], exists && t.replaces(p, before):
			losses[p] = deleted
		case listed && now.Offset < before.Offset:
			losses[p] = cutBack
		case listed && before.Epoch >= 0 && now.Epoch > before.Epoch:
			endedEpochs.Add(p.topic, p.number, before.Epoch)
		}
	}
	if len(endedEpochs) == 0 {
		return losses
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	answers, err := kadm.NewClient(a.client.Client).OffsetForLeaderEpoch(ctx, endedEpochs)
	for name, epochs := range endedEpochs {
		for number, epoch := range epochs {
			p := partitionID{name, number}
			answer, answered := answers[name][number]
			known := answer.EndOffset >= 0 && answer.LeaderEpoch <= epoch
			if !answered || answer.Err != nil {
				c.noAnswer(p.String(), cmp.Or(answer.Err, err, errors.New("the reply has no epoch for it")))
			} else if known && answer.EndOffset < recorded[p].Offset {
				losses[p] = cutBack
			}
		}
	}
	return losses
}

// uncommitted returns the partitions that have kept their last recorded records, but lost the marker that committed
// them, so that readers of committed records never get them. A marker follows its commit's reply, so this holds only
// once the writer is fenced. A producer can write its own marker again, but not that of one with another id.
func (a *topicAdmin) uncommitted(ctx context.Context, c *census, recorded map[partitionID]partitionEnd) []partitionID {
	unchanged := newCensus()
	for p, before := range recorded {
		if now, listed := c.ends[p]; listed && now.Offset == before.Offset {
			unchanged.ends[p] = now
		}
	}
	return slices.Collect(maps.Keys(a.openTransactions(ctx, unchanged)))
}

// replaces reports whether t is a later topic than the one in which a partition had an end. Without ids to tell by, a
// topic that has fewer partitions is one, as Kafka never takes any away.
func (t topic) replaces(p partitionID, before partitionEnd) bool {
	if id := t.knownID(); id != "" && before.TopicID != "" {
		return id != before.TopicID
	}
	return int(p.number) >= t.partitions
}
