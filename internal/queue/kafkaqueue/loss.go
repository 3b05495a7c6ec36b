package kafkaqueue

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/queue"
	"tailrace/internal/read/kafkaread"
)

// logBounds is what is left of the log that a partition's progress was made in.
type logBounds struct {
	start, end int64
	// intactEnd is where the epoch of the last record that was read has ended, or -1 if that is not known. If that is
	// before the record, the log was cut back, and its later offsets have been used again.
	intactEnd int64
}

// checkLogs fits each new partition's progress to its log. Retention may have removed records before they were done,
// and a restore may have cut the log back.
//
// It records a gap first. A crash between the two finds the same gap again, under the same id; in the other order the
// loss could go unrecorded. A later loss fails the poll, and the next membership comes here.
func (g *group) checkLogs(
	ctx context.Context, offsets map[string]map[int32]kgo.Offset,
) (map[string]map[int32]kgo.Offset, error) {
	logs, err := g.boundsOf(ctx, offsets)
	if err != nil {
		return nil, err
	}
	for id, log := range logs {
		fitted, gaps, owned := g.fitted(id, log)
		if !owned {
			continue
		}
		for _, gap := range gaps {
			gap.Partition = id.String()
			if err := g.recordLoss(ctx, gap); err != nil {
				return nil, err
			}
		}
		g.eachOwned(id.AsSet(), func(_ kafkaread.Partition, p *partition) {
			p.progress = fitted
		})
		offsets[id.Topic][id.Number] = kgo.NewOffset().At(fitted.first()).WithEpoch(fitted.epoch)
	}
	return offsets, nil
}

func (g *group) boundsOf(
	ctx context.Context, offsets map[string]map[int32]kgo.Offset,
) (map[kafkaread.Partition]logBounds, error) {
	if len(offsets) == 0 {
		return map[kafkaread.Partition]logBounds{}, nil
	}
	topics := slices.Collect(maps.Keys(offsets))
	starts, errStarts := g.admin.ListStartOffsets(ctx, topics...)
	ends, errEnds := g.admin.ListEndOffsets(ctx, topics...)
	if err := cmp.Or(errStarts, errEnds, starts.Error(), ends.Error()); err != nil {
		return nil, err
	}
	logs := map[kafkaread.Partition]logBounds{}
	var endedEpochs kadm.OffsetForLeaderEpochRequest
	for topic, partitions := range offsets {
		numbers := slices.Collect(maps.Keys(partitions))
		g.eachOwned(map[string][]int32{topic: numbers}, func(id kafkaread.Partition, p *partition) {
			end := ends[topic][id.Number]
			logs[id] = logBounds{start: starts[topic][id.Number].Offset, end: end.Offset, intactEnd: -1}
			if p.epoch != noEpoch && p.epoch < end.LeaderEpoch {
				endedEpochs.Add(topic, id.Number, p.epoch)
			}
		})
	}
	if len(endedEpochs) == 0 {
		return logs, nil
	}
	answers, err := g.admin.OffsetForLeaderEpoch(ctx, endedEpochs)
	for topic, partitions := range answers {
		for number, answer := range partitions {
			id := partitionID(topic, number)
			log := logs[id]
			log.intactEnd = answer.EndOffset
			logs[id] = log
			err = cmp.Or(err, answer.Err)
		}
	}
	return logs, err
}

// fitted returns a copy of a partition's progress that fits its log, and the gaps that this has shown.
func (g *group) fitted(id kafkaread.Partition, log logBounds) (_ progress, gaps []queue.Entry, owned bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.partitions[id]
	if p == nil {
		return progress{}, nil, false
	}
	fitted := p.progress
	fitted.pending = slices.Clone(p.pending)
	// A trigger of an earlier release did not read the pipeline's own topic, and has missed nothing that has left it.
	if id.Topic == g.kafka.OwnTopic() && g.subscription.Service == nil && !g.kafka.HasMarkersApart() && p.next <= 0 {
		fitted.next = log.start
	}
	gaps = fitted.fit(id, log)
	return fitted, gaps, true
}

// fit cuts the progress to the offsets that the log has, and returns a gap for each kind of loss.
func (p *progress) fit(id kafkaread.Partition, log logBounds) (gaps []queue.Entry) {
	where := fmt.Sprintf("partition %d of %s", id.Number, id.Topic)
	entryID := func(kind string, offset int64) string {
		return fmt.Sprint(kind, "_", id.Topic, "_", id.Number, "_", offset)
	}
	epochIsCut := log.intactEnd >= 0 && log.intactEnd < p.next
	if epochIsCut || p.next > log.end {
		gaps = append(gaps, queue.Lost(entryID("lost", p.next), where+" was cut back, or made again"))
		p.next = log.start // without an epoch, any of its records may be new
		if epochIsCut {
			p.next = log.intactEnd
		}
		p.pending = slices.DeleteFunc(p.pending, func(offset int64) bool { return offset >= p.next })
		p.epoch = noEpoch
	}
	expiredPending, _ := slices.BinarySearch(p.pending, log.start)
	if count := int64(expiredPending) + max(log.start-p.next, 0); count > 0 {
		gaps = append(gaps, queue.Expired(entryID("expired", p.first()), count, where))
	}
	p.pending = p.pending[expiredPending:]
	if p.next <= log.start {
		p.next = log.start
		p.epoch = noEpoch
	}
	return gaps
}
