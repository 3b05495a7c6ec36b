package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"tailrace/internal/read/kafkaread"
)

const commitInterval = 200 * time.Millisecond

// commit is a partition's progress as Kafka stores it.
type commit struct {
	offset   int64
	epoch    int32
	metadata string
}

// dueCommit is one that differs from its partition's last.
type dueCommit struct {
	partition *partition
	commit    commit
}

func (g *group) commitRegularly() {
	for {
		select {
		case <-g.life.Done():
			return
		case <-g.hurry:
		case <-time.After(commitInterval):
		}
		g.pauseFullPartitions()
		err := g.commit(g.life)
		// A rebalance refuses commits until it is over, or takes the partitions away.
		rebalancing := errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration)
		if err != nil && !rebalancing {
			g.end(g.member.Explain("commit as the group "+g.name, err))
		}
	}
}

// commit stores the progress of every partition that has moved, and then wakes the jobs that wait for that.
//
// After a failure, Kafka may have stored any part of it. The partitions then still count as moved, and the jobs go on
// waiting, until a later commit succeeds.
func (g *group) commit(ctx context.Context) error {
	g.committing.Lock()
	defer g.committing.Unlock()
	due := g.beginCommit()
	if err := g.sendCommit(ctx, due); err != nil {
		return err
	}
	for _, d := range due {
		d.partition.lastCommit = d.commit
	}
	for _, committed := range g.unconfirmed {
		close(committed)
	}
	g.unconfirmed = nil
	return nil
}

// beginCommit returns what is to be committed. A job that finishes from now on is not in that, so it gets a new channel
// to wait on. committing must be held.
func (g *group) beginCommit() map[kafkaread.Partition]dueCommit {
	g.mu.Lock()
	defer g.mu.Unlock()
	due := map[kafkaread.Partition]dueCommit{}
	for id, p := range g.partitions {
		now := commit{offset: p.first(), epoch: p.epoch, metadata: p.encode()}
		if now != p.lastCommit && p.next > 0 {
			due[id] = dueCommit{partition: p, commit: now}
		}
	}
	g.unconfirmed = append(g.unconfirmed, g.committed)
	g.committed = make(chan struct{})
	return due
}

func (g *group) sendCommit(ctx context.Context, due map[kafkaread.Partition]dueCommit) error {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	for id, d := range due {
		if offsets[id.Topic] == nil {
			offsets[id.Topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[id.Topic][id.Number] = kgo.EpochOffset{Epoch: d.commit.epoch, Offset: d.commit.offset}
	}
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	// The client takes metadata only through this hook.
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for i, p := range topic.Partitions {
				topic.Partitions[i].Metadata = new(due[partitionID(topic.Topic, p.Partition)].commit.metadata)
			}
		}
		return nil
	})
	var failure error
	done := func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		failure = cmp.Or(err, firstRefusal(response))
	}
	g.member.CommitOffsetsSync(ctx, offsets, done)
	return failure
}

// firstRefusal returns the error of the first partition that has one.
func firstRefusal(response *kmsg.OffsetCommitResponse) error {
	if response == nil {
		return nil
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}
