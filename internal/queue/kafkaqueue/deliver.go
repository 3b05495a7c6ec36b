package kafkaqueue

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/internal/read/kafkaread"
)

// pollRecords is the most records that one poll takes.
const pollRecords = 256

// consume polls until ctx or the membership ends, or something fails.
func (g *group) consume(ctx context.Context, poll func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unbind := context.AfterFunc(g.life, cancel)
	defer unbind()
	for {
		if err := poll(ctx); err != nil {
			return cmp.Or(context.Cause(g.life), err)
		}
	}
}

func (g *group) poll(ctx context.Context, deliver func(queue.Delivery)) error {
	fetches := g.member.PollRecords(ctx, pollRecords)
	deliveries := g.accept(fetches)
	g.pauseFullPartitions()
	// Delivering can block for long, and must not hold up a rebalance.
	g.member.AllowRebalance()
	for _, d := range deliveries {
		if err := g.deliver(ctx, d, deliver); err != nil {
			return err
		}
	}
	return g.member.Explain("read as the group "+g.name, cmp.Or(ctx.Err(), fetches.Err()))
}

func (g *group) deliver(ctx context.Context, d queue.Delivery, deliver func(queue.Delivery)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := g.kafka.Resolve(ctx, &d.Message); err != nil {
		return err
	}
	if d.Held().Err() == nil {
		deliver(d)
	}
	return nil
}

// accept enters records in their partitions' progress, and returns those that are wanted. The others are done at once.
func (g *group) accept(fetches kgo.Fetches) (deliveries []queue.Delivery) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for record := range fetches.RecordsAll() {
		p := g.partitions[partitionID(record.Topic, record.Partition)]
		if p == nil || record.Offset <= p.arrived {
			continue
		}
		m, isMessage := kafkaread.FromKafka(record)
		isMessage = isMessage || g.subscription.Service != nil && m.Op.WholeCollection()
		if record.Offset >= p.next {
			p.epoch = record.LeaderEpoch
		}
		notDone := p.arrive(record.Offset, p.arrived)
		p.arrived = record.Offset
		if notDone && isMessage && g.subscription.Filter.Match(m) {
			deliveries = append(deliveries, queue.Delivery{Message: m, Claim: claim{g, p, record.Offset}})
		} else {
			p.done(record.Offset)
		}
	}
	return deliveries
}

// pauseFullPartitions keeps an ordered queue's progress small enough for a commit. Beyond that, a crash would repeat
// work that is done, after its document's later work.
func (g *group) pauseFullPartitions() {
	if s := g.subscription; !s.Ordered || s.ReadsAhead || s.IsSerial() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for id, p := range g.partitions {
		wasFull := p.full
		p.full = p.isFull()
		if p.full && !wasFull {
			g.member.PauseFetchPartitions(id.AsSet())
		} else if wasFull && !p.full {
			g.member.ResumeFetchPartitions(id.AsSet())
		}
	}
}

// claim is a queue.Claim.
type claim struct {
	group     *group
	partition *partition
	offset    int64
}

func (c claim) Held() context.Context { return c.partition.held }

func (c claim) Begin() bool {
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	c.group.endIfPaused()
	if c.partition.leaving || c.partition.held.Err() != nil {
		return false
	}
	c.partition.calling[c.offset] = true
	return true
}

func (c claim) Pause() {
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	delete(c.partition.calling, c.offset)
}

// Done asks for a commit, and waits for it, only with confirm.
func (c claim) Done(confirm bool) error {
	g := c.group
	g.mu.Lock()
	// A serial service's ack covers all that came before it. They are marked under one hold of mu, so that a commit
	// has all of them or none, and a crash cannot split a transaction.
	covered := slices.Index(g.undone, c) + 1
	for _, each := range append(g.undone[:covered:covered], c) {
		each.partition.done(each.offset)
		delete(each.partition.calling, each.offset)
	}
	g.undone = g.undone[covered:]
	committed := g.committed
	g.mu.Unlock()
	if !confirm {
		return nil
	}
	select {
	case g.hurry <- struct{}{}:
	default:
	}
	select {
	case <-committed:
		return nil
	case <-c.partition.held.Done():
		return c.partition.held.Err()
	}
}

func (c claim) Reread(ctx context.Context) (message.Message, error) {
	return c.group.rereader.get(ctx, c.partition.id, c.offset)
}
