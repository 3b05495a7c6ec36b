package natsqueue

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"tailrace/internal/queue"
	"tailrace/internal/retry"
)

// members is the instances that work on a queue of several shares, as one value in its journal.
//
// It only says who should ask for which share. The leases see to it that no two have the same.
type members struct {
	journal *journal
	self    string
	// seen has each member's last beat, and when this instance first saw that. So no two clocks are compared.
	seen map[string]sighting
}

type sighting struct {
	beat int64
	at   time.Time
}

const membersKey = "members"

// beat says that this instance is alive, and returns all that are, in order.
func (m *members) beat(ctx context.Context) (alive []string, err error) {
	err = m.update(ctx, func(beats map[string]int64) {
		beats[m.self]++
		seen := map[string]sighting{}
		for member, beat := range beats {
			last := m.seen[member]
			if last.beat != beat {
				last = sighting{beat: beat, at: time.Now()}
			}
			seen[member] = last
			if time.Since(last.at) > leaseTTL {
				delete(beats, member)
			}
		}
		m.seen = seen
		alive = slices.Sorted(maps.Keys(beats))
	})
	return alive, err
}

func (m *members) leave(ctx context.Context) error {
	return m.update(ctx, func(beats map[string]int64) { delete(beats, m.self) })
}

func (m *members) update(ctx context.Context, change func(beats map[string]int64)) error {
	for {
		text, revision, err := m.journal.load(ctx, membersKey)
		if err != nil {
			return err
		}
		beats := map[string]int64{}
		_ = json.Unmarshal([]byte(text), &beats) // there may be none
		change(beats)
		changed, _ := json.Marshal(beats) // it has only numbers
		revision, err = m.journal.swap(ctx, membersKey, string(changed), revision)
		if err != nil || revision != 0 {
			return err
		}
	}
}

// consumeShares reads the shares that fall to this instance, as others come and go.
func (q *connection) consumeShares(
	ctx context.Context,
	shares []share,
	ready func(),
	deliver func(queue.Delivery),
) error {
	ctx, fail := context.WithCancelCause(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer fail(nil)
	var delivering sync.Mutex
	deliverInTurn := func(d queue.Delivery) {
		delivering.Lock()
		defer delivering.Unlock()
		deliver(d)
	}
	if err := q.Subscribe(ctx); err != nil {
		return err
	}
	q.members = &members{journal: q.journal, self: rand.Text()}
	// giveUp has the function that hands over each share which this instance reads.
	giveUp := make([]func(), len(shares))
	for {
		alive, err := q.members.beat(ctx)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		for i, s := range shares {
			isOwn := len(alive) > 0 && alive[i%len(alive)] == q.members.self
			if isOwn && giveUp[i] == nil {
				giveUp[i] = q.readShare(ctx, s, &reading, fail, deliverInTurn)
			} else if !isOwn && giveUp[i] != nil {
				giveUp[i]()
				giveUp[i] = nil
			}
		}
		ready()
		if !retry.Sleep(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
}

// readShare starts a reader, and returns the function that makes it hand its share over.
func (q *connection) readShare(
	ctx context.Context, s share, reading *sync.WaitGroup, fail context.CancelCauseFunc, deliver func(queue.Delivery),
) (giveUp func()) {
	r := q.newReader(s)
	owned, giveUp := context.WithCancel(ctx)
	// The reader may be waiting in deliver, for room that only the handover makes.
	reading.Go(func() {
		<-owned.Done()
		if ctx.Err() == nil {
			r.drain(ctx)
		}
	})
	reading.Go(func() {
		err := r.consume(owned, func() {}, deliver)
		if owned.Err() == nil {
			fail(err)
		}
		select {
		case <-ctx.Done():
		case <-r.held.Done():
		}
		if ctx.Err() == nil {
			r.close()
			q.forget(r)
		}
	})
	return giveUp
}
