package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/fault"
	"tailrace/internal/queue"
	"tailrace/internal/read/kafkaread"
)

// merger joins all partitions into the stream's own order, for a serial service.
//
// The least of the partitions' next messages can go once no partition can still bring an earlier one. The pipeline
// writes in the stream's order, so all that is earlier than a message which has been read lies below the ends that are
// listed afterwards. A partition is therefore ruled out when it has a message waiting, or has been read to that end.
type merger struct {
	group  *group
	topics func(context.Context) ([]string, error)
	// waiting has each partition's messages that have been read. One that has many is not fetched.
	waiting map[kafkaread.Partition][]queue.Delivery
	// ends were listed when the messages up to listedFor had been read in each partition.
	ends      kadm.ListedOffsets
	listedFor map[kafkaread.Partition]uint64
}

func (m *merger) poll(ctx context.Context, deliver func(queue.Delivery)) error {
	g := m.group
	// The poll is bounded because a partition can hold up the merge only for not being assigned yet. Its assignment
	// need not bring a record, and so would not end the poll.
	polling, cancel := context.WithTimeout(ctx, time.Second)
	fetches := g.member.PollFetches(polling)
	cancel()
	if err := checkTransactional(fetches); err != nil {
		g.member.AllowRebalance()
		return err
	}
	for _, d := range g.accept(fetches) {
		id := partitionID(d.Message.Destination, d.Message.Partition)
		m.waiting[id] = append(m.waiting[id], d)
	}
	g.member.AllowRebalance()
	if err := cmp.Or(ctx.Err(), fetches.Err()); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return g.member.Explain("read as the group "+g.name, err)
	}
	if err := m.deliverReady(ctx, deliver); err != nil {
		return err
	}
	for id, waiting := range m.waiting {
		if len(waiting) > pollRecords {
			g.member.PauseFetchPartitions(id.AsSet())
		} else {
			g.member.ResumeFetchPartitions(id.AsSet())
		}
	}
	return nil
}

// checkTransactional fails for a sink that delivers at least once. That one writes a partition's records again after a
// crash, and so not in the stream's order.
func checkTransactional(fetches kgo.Fetches) error {
	for record := range fetches.RecordsAll() {
		if record.Value != nil && !record.Attrs.IsTransactional() {
			return fault.Fatalf("the topic %s was not written in Kafka's transactions, so its partitions cannot be "+
				"put in one order", record.Topic).
				Fixf(`read a sink that has had delivery = "exactly_once" from its start`)
		}
	}
	return nil
}

func (m *merger) deliverReady(ctx context.Context, deliver func(queue.Delivery)) error {
	g := m.group
	for {
		id, found := m.least()
		if !found {
			return nil
		}
		d := m.waiting[id][0]
		if d.Held().Err() != nil {
			return errors.New("the partitions have gone to another instance")
		}
		if d.Message.Sequence > m.listedFor[id] {
			if err := m.listEnds(ctx); err != nil {
				return err
			}
		}
		if !m.allAreRuledOut() {
			return nil
		}
		m.waiting[id][0] = queue.Delivery{}
		m.waiting[id] = m.waiting[id][1:]
		if err := m.noteUndone(d); err != nil {
			return err
		}
		if err := g.deliver(ctx, d, deliver); err != nil {
			return err
		}
	}
}

// noteUndone fails if a part of what the next Done would cover has been another instance's meanwhile.
func (m *merger) noteUndone(d queue.Delivery) error {
	g := m.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.undone) > 0 && g.undone[0].Held().Err() != nil {
		return errors.New("the partitions have been with another instance")
	}
	g.undone = append(g.undone, d.Claim.(claim)) // accept has made it
	return nil
}

func (m *merger) least() (least kafkaread.Partition, found bool) {
	for id, waiting := range m.waiting {
		if len(waiting) > 0 && (!found || waiting[0].Message.SortKey() < m.waiting[least][0].Message.SortKey()) {
			least, found = id, true
		}
	}
	return least, found
}

func (m *merger) listEnds(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	m.listedFor = map[kafkaread.Partition]uint64{}
	for id, waiting := range m.waiting {
		if len(waiting) > 0 {
			m.listedFor[id] = waiting[len(waiting)-1].Message.Sequence
		}
	}
	topics, err := m.topics(ctx)
	if err == nil {
		m.ends, err = m.group.admin.ListEndOffsets(ctx, topics...)
	}
	return m.group.member.Explain("list the topics' ends", cmp.Or(err, m.ends.Error()))
}

func (m *merger) allAreRuledOut() bool {
	g := m.group
	g.mu.Lock()
	defer g.mu.Unlock()
	all := true
	m.ends.Each(func(end kadm.ListedOffset) {
		id := partitionID(end.Topic, end.Partition)
		p := g.partitions[id]
		isRead := end.Offset == 0 || p != nil && max(p.arrived+1, p.first()) >= end.Offset
		all = all && (isRead || len(m.waiting[id]) > 0)
	})
	return all
}

// allToOne gives every partition to one member of a group, so that the others stand by.
type allToOne struct{}

func (allToOne) ProtocolName() string { return "tailrace-all-to-one" }

// IsCooperative keeps the partitions where they are when a topic or a standby is added.
func (allToOne) IsCooperative() bool { return true }

func (allToOne) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	return kgo.CooperativeStickyBalancer().JoinGroupMetadata(topics, owned, generation)
}

func (allToOne) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	return kgo.ParseConsumerSyncAssignment(assignment)
}

func (a allToOne) MemberBalancer(
	members []kmsg.JoinGroupResponseMember,
) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, err := kgo.NewConsumerBalancer(a, members)
	if err != nil {
		return nil, nil, err
	}
	return balancer, balancer.MemberTopics(), nil
}

// Balance chooses the member that most recently had partitions, so that they stay where they are.
func (allToOne) Balance(balancer *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	chosen, chosenHas := balancer.MemberAt(0)
	balancer.EachMember(func(member *kmsg.JoinGroupResponseMember, has *kmsg.ConsumerMemberMetadata) {
		if len(has.OwnedPartitions) > 0 &&
			(len(chosenHas.OwnedPartitions) == 0 || has.Generation > chosenHas.Generation) {
			chosen, chosenHas = member, has
		}
	})
	plan := balancer.NewPlan()
	for _, topic := range chosenHas.Topics {
		for partition := range topics[topic] {
			plan.AddPartition(chosen, topic, partition)
		}
	}
	plan.AdjustCooperative(balancer)
	return plan
}
