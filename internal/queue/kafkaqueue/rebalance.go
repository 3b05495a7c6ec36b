package kafkaqueue

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"tailrace/internal/queue"
	"tailrace/internal/read/kafkaread"
	"tailrace/internal/retry"
)

// onAssigned starts each new partition from its last commit.
func (g *group) onAssigned(_ context.Context, client *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, topic := range response.Topics {
		for _, fetched := range topic.Partitions {
			var metadata string
			if fetched.Metadata != nil {
				metadata = *fetched.Metadata
			}
			p := &partition{progress: decodeProgress(fetched.Offset, metadata), arrived: -1, calling: map[int64]bool{}}
			p.epoch = fetched.LeaderEpoch
			p.held, p.revoke = context.WithCancel(g.life)
			id := partitionID(topic.Topic, fetched.Partition)
			p.id = id
			client.ResumeFetchPartitions(id.AsSet()) // a pause outlasts an assignment
			if earlier := g.partitions[id]; earlier != nil {
				earlier.revoke()
			}
			g.partitions[id] = p
		}
	}
	return nil
}

// onRevoked hands partitions over in good order. Kafka gives them to nobody else until it returns, so it lets their
// calls end and commits them: the next owner must not repeat a call that is still under way here.
func (g *group) onRevoked(ctx context.Context, _ *kgo.Client, revoked map[string][]int32) {
	g.drainCalls(revoked)
	g.eachOwned(revoked, func(_ kafkaread.Partition, p *partition) { p.revoke() })
	if len(revoked) > 0 {
		_ = g.commit(ctx) // if it fails, the next owner repeats a little more
	}
	g.eachOwned(revoked, func(id kafkaread.Partition, _ *partition) { delete(g.partitions, id) })
}

// onLost is for partitions that may be another member's already. Their calls are cut off, and nothing is committed.
func (g *group) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	g.eachOwned(lost, func(id kafkaread.Partition, p *partition) {
		p.revoke()
		delete(g.partitions, id)
	})
}

// drainCalls lets no more calls begin in some partitions, and waits for those under way.
func (g *group) drainCalls(partitions map[string][]int32) {
	ctx, cancel := context.WithTimeout(g.life, queue.HandoverTimeout)
	defer cancel()
	busy := true
	for busy && ctx.Err() == nil {
		busy = false
		g.eachOwned(partitions, func(_ kafkaread.Partition, p *partition) {
			p.leaving = true
			busy = busy || len(p.calling) > 0
		})
		retry.Sleep(ctx, 5*time.Millisecond)
	}
}

// eachOwned calls do, with mu held, for those of partitions that this member has.
func (g *group) eachOwned(partitions map[string][]int32, do func(kafkaread.Partition, *partition)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for topic, numbers := range partitions {
		for _, number := range numbers {
			id := partitionID(topic, number)
			if p := g.partitions[id]; p != nil {
				do(id, p)
			}
		}
	}
}
