package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/retry"
)

// This file keeps the ledger true, and finds losses with it: at Open, with each batch, and at each Check.
//
// Only Open reports a loss. A batch or a Check that sees one fails without storing anything, so the entry that shows
// the loss is still there for the next Open, of this process or another. That Open marks the topic's collections in the
// stored ledger, and they stay marked until a batch is published, which the pipeline does only once it has stored their
// gaps. So a crash at any point can report a loss twice, but cannot pass over it.

// auditLedger compares the whole ledger with the cluster, and marks the collections that have lost messages. A
// partition that does not answer holds nothing up: Check compares it later, and so does any batch that goes there.
// transactional says that the ledger's ends are those of transactions, which a marker has followed.
func (w *writer) auditLedger(ctx context.Context, transactional bool) error {
	if err := w.forgetStrangers(ctx); err != nil {
		return err
	}
	now, err := w.topics.takeCensus(ctx, w.ledger.topics())
	// A broker that has just started may not know every topic yet.
	if err == nil && len(now.missing) > 0 && retry.Sleep(ctx, time.Second) {
		now, err = w.topics.takeCensus(ctx, w.ledger.topics())
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return w.client.Explain("look up the topics", err)
	}
	losses := w.topics.compare(ctx, now, w.ledger.ends.values)
	if transactional {
		swept, err := w.sweptAway(ctx, now, losses)
		if err != nil {
			return err
		}
		for _, p := range append(swept, w.topics.uncommitted(ctx, now, w.ledger.ends.values)...) {
			if _, found := losses[p]; !found {
				losses[p] = cutBack
			}
		}
	}
	for p, refuted := range w.refuted {
		if _, found := losses[p]; !found && w.ledger.ends.values[p] == refuted {
			losses[p] = cutBack
		}
	}
	topics := map[string]loss{}
	for p, how := range losses {
		if _, seen := topics[p.topic]; !seen {
			w.opts.Log.Warn(how.describe(p))
		}
		topics[p.topic] = how
		if end := now.ends[p]; end.Offset > 0 {
			w.ledger.ends.set(p, end)
		} else {
			w.ledger.ends.remove(p)
		}
	}
	w.ledger.markLost(topics)
	return nil
}

// forgetStrangers drops the collections that are no longer watched, or now go to another topic, so that their old topic
// can be deleted without a gap. Those that no longer exist go only when there are very many, as consumers may not have
// read their last messages yet.
func (w *writer) forgetStrangers(ctx context.Context) error {
	const manyTenants = 20_000
	var existing map[event.Namespace]bool
	if len(w.ledger.tenants.values) > manyTenants {
		all, err := w.opts.Existing(ctx)
		if err != nil {
			return err
		}
		existing = map[event.Namespace]bool{}
		for _, ns := range all {
			existing[ns] = true
		}
	}
	w.ledger.keepTenants(func(t tenant) bool {
		inUse := w.names.mayGoTo(t.namespace, t.topic)
		return inUse && w.opts.Watched(t.namespace) && (existing == nil || existing[t.namespace])
	})
	return nil
}

// adopt begins a ledger from what the topics hold now, for a position that was stored without one. It cannot tell whose
// messages a topic has, and so counts every collection that could have sent one there. It returns a topic of a
// collection that has records, or "".
func (w *writer) adopt(ctx context.Context, existing []event.Namespace) (filled string, err error) {
	fromDocuments, err := w.topicsFromDocuments(ctx, existing)
	if err != nil {
		return "", w.client.Explain("list the topics", err)
	}
	names := slices.Concat(w.names.topics(), fromDocuments, []string{w.opts.metaTopic(), w.opts.largeTopic()})
	now, err := w.topics.takeCensus(ctx, slices.Compact(slices.Sorted(slices.Values(names))))
	if err == nil {
		err = now.unanswered // a topic that did not answer must not pass for empty
	}
	if err != nil {
		return "", w.client.Explain("look up the topics", err)
	}
	hasRecords := map[string]bool{}
	for p, end := range now.ends {
		if end.Offset == 0 {
			continue
		}
		hasRecords[p.topic] = true
		if _, known := w.ledger.ends.values[p]; !known {
			w.ledger.ends.set(p, end)
		}
		if !w.opts.isOwn(p.topic) {
			filled = max(filled, p.topic)
		}
	}
	for _, ns := range existing {
		candidates := append(slices.Clip(fromDocuments), w.opts.metaTopic(), w.opts.largeTopic())
		if template := w.opts.Topics.For(ns); !template.VariesByMessage() {
			candidates = append(candidates, template.Topic(w.opts.Prefix, ns))
		}
		for _, name := range candidates {
			if hasRecords[name] && w.names.mayGoTo(ns, name) {
				w.ledger.addTenant(tenant{name, ns})
			}
		}
	}
	return filled, nil
}

// possibleTopics returns those that a batch could have written to, but the position topic. Some may not exist.
func (w *writer) possibleTopics(ctx context.Context, existing []event.Namespace) ([]string, error) {
	fromDocuments, err := w.topicsFromDocuments(ctx, existing)
	own := []string{w.opts.metaTopic(), w.opts.largeTopic()}
	if w.opts.Transactions != "" {
		own = append(own, w.opts.Transactions)
	}
	return slices.Concat(w.names.topics(), fromDocuments, own), err
}

// topicsFromDocuments returns the cluster's topics that the documents of some collections could have named.
func (w *writer) topicsFromDocuments(ctx context.Context, collections []event.Namespace) ([]string, error) {
	collections = slices.DeleteFunc(slices.Clone(collections), func(ns event.Namespace) bool {
		return !w.opts.Topics.For(ns).VariesByMessage()
	})
	if len(collections) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	all, err := w.client.Topics(ctx)
	return slices.DeleteFunc(all.Names(), func(topic string) bool {
		return w.opts.isOfAnyPipeline(topic) ||
			!slices.ContainsFunc(collections, func(ns event.Namespace) bool { return w.names.mayGoTo(ns, topic) })
	}), err
}

// checkLanding fails if a record was acknowledged at an offset that an earlier batch already had.
func (w *writer) checkLanding(acked map[partitionID]span) error {
	losses := map[partitionID]loss{}
	for p, landed := range acked {
		if landed.first < w.ledger.ends.values[p].Offset {
			losses[p] = cutBack
		}
	}
	return w.failOnLoss(losses)
}

// enter puts a batch's acknowledgements in the ledger, unless they would hide a loss.
//
// An acknowledgement does not have the leader's epoch, so the leaders are asked. That must come after it: a later epoch
// ends at or after these records, but an earlier one does not, and would look like a loss.
func (w *writer) enter(ctx context.Context, acked map[partitionID]span) error {
	now := newCensus()
	recorded := map[partitionID]partitionEnd{}
	for p := range acked {
		t, _ := w.topics.lookup(p.topic)
		t.partitions = math.MaxInt // more may have been added, and this one has just taken records
		now.topics[p.topic] = t
		if before, known := w.ledger.ends.values[p]; known {
			recorded[p] = before
		}
	}
	w.topics.listEnds(ctx, now, slices.Collect(maps.Keys(acked)), highWatermark)
	if err := w.failOnLoss(w.topics.compare(ctx, now, recorded)); err != nil {
		return err
	}
	if now.unanswered != nil {
		return w.client.Explain("confirm a batch", now.unanswered)
	}
	for p, landed := range acked {
		end := now.ends[p]
		if end.Offset < landed.end {
			return errors.New(cutBack.describe(p))
		}
		end.Offset = landed.end
		w.ledger.ends.set(p, end)
	}
	return nil
}

// failOnLoss returns an error for one of the losses, if there are any. It remembers the ends that were cut back, for a
// broker without epochs, where a log that grows again before the next Open would show nothing.
func (w *writer) failOnLoss(losses map[partitionID]loss) (err error) {
	for p, how := range losses {
		if how == cutBack {
			w.refuted[p] = w.ledger.ends.values[p]
		}
		err = errors.New(how.describe(p))
	}
	return err
}

// Check implements sink.Writer. Of very many topics it takes some in turn, as no batch goes out meanwhile.
func (w *writer) Check(ctx context.Context) error {
	const topicsAtOnce = 500
	if len(w.unchecked) == 0 {
		w.unchecked = w.ledger.topics()
	}
	turn := w.unchecked[:min(len(w.unchecked), topicsAtOnce)]
	w.unchecked = w.unchecked[len(turn):]
	now, err := w.topics.takeCensus(ctx, append(slices.Clone(turn), w.positions.name))
	if err != nil {
		return w.client.Explain("check the topics", err)
	}
	if err := w.checkPositions(now); err != nil {
		return err
	}
	return w.failOnLoss(w.topics.compare(ctx, now, w.ledger.ends.values))
}

func (w *writer) checkPositions(now *census) error {
	p := partitionID{topic: w.positions.name}
	t, exists := now.topics[p.topic]
	end, listed := now.ends[p]
	switch {
	case now.missing[p.topic], exists && t.id != w.positions.id:
		return errors.New(deleted.describe(p))
	case !listed && now.unanswered != nil:
		return w.client.Explain("check the topics", now.unanswered)
	case !listed:
		return fmt.Errorf("cannot check the topic %s: Kafka no longer shows it to this user", p.topic)
	case end.Offset < w.sequence:
		return errors.New(cutBack.describe(p))
	}
	return nil
}
