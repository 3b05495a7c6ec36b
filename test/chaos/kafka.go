package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

// period is a time between two cluster times.
type period struct{ from, to uint64 }

func (p period) has(at uint64) bool { return p.from <= at && at <= p.to }

func (r *rig) kafkaFaults() []fault {
	onBroker := func(do func(context.Context, *testenv.Kafka) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if err := r.awaitInSync(ctx); err != nil {
				return err
			}
			return do(ctx, r.kafka.Members[r.random.IntN(len(r.kafka.Members))])
		}
	}
	faults := []fault{
		{"Kafka broker kill", 1, onBroker(func(ctx context.Context, broker *testenv.Kafka) error {
			broker.Kill()
			return broker.Restart(ctx)
		})},
		{"Kafka broker SIGSTOP", 2, onBroker(func(_ context.Context, broker *testenv.Kafka) error {
			broker.Signal(syscall.SIGSTOP)
			r.linger(7 * time.Second) // the controller waits four
			broker.Signal(syscall.SIGCONT)
			return nil
		})},
	}
	// The last release cannot see such a loss.
	if r.uncleanElections && !r.config.Released {
		faults = append(faults, fault{"Kafka unclean election", 4, onBroker(r.electUncleanly)})
	}
	return faults
}

// awaitPartitions waits until a broker says that each partition of Tailrace's topics is in some state.
func awaitPartitions(
	ctx context.Context, broker *testenv.Kafka, what string, is func(kadm.PartitionDetail) bool,
) error {
	ctx, cancel := context.WithTimeout(ctx, progressPatience)
	defer cancel()
	return testenv.Until(ctx, func() error {
		// A client of its own asks only that broker, and so none that is stopped.
		client, err := testenv.NewKafkaClient(broker.Address)
		if err != nil {
			return err
		}
		defer client.Admin.Close()
		asking, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		topics, err := client.Admin.ListTopicsWithInternal(asking)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if !is(p) {
				err = fmt.Errorf("partition %d of %s is not %s: %+v", p.Partition, p.Topic, what, p)
			}
		})
		if err != nil {
			time.Sleep(200 * time.Millisecond)
		}
		return err
	})
}

// awaitInSync keeps two faults from adding up to a loss that no one has asked for.
func (r *rig) awaitInSync(ctx context.Context) error {
	return awaitPartitions(ctx, r.kafka.Members[0], "in sync", func(p kadm.PartitionDetail) bool {
		return len(p.ISR) == len(p.Replicas)
	})
}

// electUncleanly lets one broker fall behind, takes the other two away, and makes it the leader of some topics. The
// others then cut their logs back to its own, and acknowledged records are gone.
func (r *rig) electUncleanly(ctx context.Context, behind *testenv.Kafka) error {
	id := int32(slices.Index(r.kafka.Members, behind) + 1)
	others := slices.DeleteFunc(slices.Clone(r.kafka.Members), func(k *testenv.Kafka) bool { return k == behind })
	signal := func(signal syscall.Signal, brokers ...*testenv.Kafka) {
		for _, broker := range brokers {
			broker.Signal(signal)
		}
	}
	defer signal(syscall.SIGCONT, r.kafka.Members...)
	record, err := r.record(ctx)
	if err != nil {
		return err
	}
	// That broker has at least what the checkpoint has now.
	r.unclean = append(r.unclean, period{from: uint64(record.Position.Time)})

	signal(syscall.SIGSTOP, behind)
	err = awaitPartitions(ctx, others[0], "without it", func(p kadm.PartitionDetail) bool {
		return !slices.Contains(p.ISR, id)
	})
	time.Sleep(time.Second)
	r.linger(3 * time.Second)
	signal(syscall.SIGSTOP, others...)
	signal(syscall.SIGCONT, behind)
	err = errors.Join(err, r.electAmongTheLiving(ctx, behind, id))
	now, errNow := r.mongo.Now(ctx)
	r.unclean[len(r.unclean)-1].to = uint64(now)
	return errors.Join(err, errNow)
}

// electAmongTheLiving leaves Kafka's own topics alone, without which it could end no transaction.
func (r *rig) electAmongTheLiving(ctx context.Context, broker *testenv.Kafka, id int32) error {
	changes := []string{topic, routedTopic}
	positions := []string{wire.PositionTopic("cdc", "tailrace"), wire.PositionTopic("routed", "tailrace")}
	chosen := [][]string{changes, changes, positions, slices.Concat(changes, positions)}[r.random.IntN(4)]
	log.Print("Electing uncleanly in ", chosen)
	partitions := kadm.TopicsSet{}
	err := awaitPartitions(ctx, broker, "leaderless", func(p kadm.PartitionDetail) bool {
		if slices.Contains(chosen, p.Topic) {
			partitions.Add(p.Topic, p.Partition)
		}
		return p.Leader < 0
	})
	if err != nil {
		return err
	}
	return awaitPartitions(ctx, broker, "led by it", func(p kadm.PartitionDetail) bool {
		isDue := slices.Contains(chosen, p.Topic) && p.Leader != id
		if isDue {
			askForElection(ctx, broker, partitions)
		}
		return !isDue
	})
}

// askForElection has a client of its own, as an older one may take a stopped broker for the controller.
func askForElection(ctx context.Context, broker *testenv.Kafka, partitions kadm.TopicsSet) {
	client, err := testenv.NewKafkaClient(broker.Address)
	if err == nil {
		defer client.Admin.Close()
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, err = client.Admin.ElectLeaders(ctx, kadm.ElectLiveReplica, partitions)
	}
	if err != nil {
		log.Print("The election has not taken place: ", err)
	}
}
