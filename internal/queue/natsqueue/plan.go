package natsqueue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/read/natsread"
	"tailrace/internal/retry"
	"tailrace/internal/wire"
)

// plan says how a queue is divided between durable consumers.
//
// NATS gives one consumer's messages to any of its readers, so an ordered queue has one reader for each consumer. To
// use several instances it needs several consumers, its shares, which the subjects' {partition} makes possible.
//
// The plan is kept in the journal, and replaced by compare-and-swap. Each plan has its own names for consumers, marks
// and leases, and starts where the slowest share of the one before it stood. So a change can repeat some jobs, and
// misses none. A queue that has never had a plan is one share under its plain name.
type plan struct {
	// Subjects has those of each share. It is empty for a queue of one share.
	Subjects [][]string `json:"subjects,omitempty"`
	// Layout is the stream's, from which Subjects were made.
	Layout string `json:"layout,omitempty"`
	// Stream and Done are the mark from which each share starts.
	Stream string `json:"stream"`
	Done   uint64 `json:"done"`
	// Replaces says that the shares of an earlier plan may still have calls under way.
	Replaces bool `json:"replaces,omitempty"`

	revision uint64
}

const (
	planKey = "plan"
	// maxShares bounds the consumers of one queue, and so the instances that it can keep busy.
	maxShares = 16
)

// share is one durable consumer of a queue.
type share struct {
	plan    plan
	durable string
	// suffix follows the keys of its mark and lease.
	suffix string
	// subjects is nil for a queue's only share.
	subjects []string
}

func (q *connection) sharesOf(p plan) (shares []share) {
	name := q.subscription.Name
	if q.subscription.Service == nil {
		name = "trigger_" + name
	}
	if p.revision == 0 {
		return []share{{durable: name}}
	}
	for i := range max(len(p.Subjects), 1) {
		s := share{plan: p, suffix: fmt.Sprintf("~%d~%d", p.revision, i)}
		s.durable = name + s.suffix
		if p.Subjects != nil {
			s.subjects = p.Subjects[i]
		}
		shares = append(shares, s)
	}
	return shares
}

// mayBeShared is false for a service, to which a marker must come in order with all of its collection's changes.
func (q *connection) mayBeShared() bool {
	return q.subscription.Ordered && q.subscription.Service == nil
}

// subjectsOfShares divides a layout's partitions. It returns nil if the queue must stay whole.
func (q *connection) subjectsOfShares(layout natsconn.Layout) (shares [][]string) {
	if !q.mayBeShared() || len(q.subscription.Filter.Namespaces) != 1 {
		return nil
	}
	collections := q.subscription.Filter.Namespaces[0]
	template, sameTemplate := layout.SubjectOf(collections)
	partitions, samePartitions := layout.PartitionsOf(collections)
	if !sameTemplate || !samePartitions || partitions < 2 || !template.Has(wire.Partition) {
		return nil
	}
	if !collections.Literal() {
		anyName := "{id}" // which a filter leaves open
		template = wire.Template(
			strings.NewReplacer("{db}", anyName, "{collection}", anyName).Replace(string(template)),
		)
	}
	subjectOf := func(partition string) string {
		filled := wire.Template(strings.ReplaceAll(string(template), "{partition}", partition))
		return filled.Filter(q.stream.Prefix, event.ParseNamespace(collections.String()))
	}
	own := wire.Meta(q.stream.Prefix, "*")
	version := q.conn.Core.ConnectedServerVersion()
	if natsconn.Overlaps(subjectOf("0"), own) || !natsconn.CanFilter(version, []string{subjectOf("0"), own}) {
		return nil // NATS would refuse the filters, or skip messages under them
	}
	shares = make([][]string, min(partitions, maxShares))
	shares[0] = []string{subjectOf(wire.All.Mark), own}
	for partition := range partitions {
		at := partition % len(shares)
		shares[at] = append(shares[at], subjectOf(strconv.Itoa(partition)))
	}
	return shares
}

func (q *connection) loadPlan(ctx context.Context) (p plan, err error) {
	text, revision, err := q.journal.load(ctx, planKey)
	if err != nil || revision == 0 {
		return p, err
	}
	p.revision = revision
	return p, json.Unmarshal([]byte(text), &p)
}

// nextPlan returns the plan that is to replace the stored one, or nil if that still serves.
func (q *connection) nextPlan(ctx context.Context, stored plan) (*plan, error) {
	bounds, err := q.stream.Bounds(ctx)
	if errors.Is(err, natsread.ErrNoStream) {
		return nil, nil // the share deals with that
	}
	if err != nil {
		return nil, err
	}
	layout := natsconn.ParseLayout(bounds.Layout)
	next := plan{Subjects: q.subjectsOfShares(layout), Layout: bounds.Layout}
	if slices.EqualFunc(next.Subjects, stored.Subjects, slices.Equal) &&
		(next.Subjects == nil || next.Layout == stored.Layout) {
		return nil, nil
	}
	slowest, err := q.slowestMark(ctx, stored, bounds)
	if err != nil {
		return nil, err
	}
	next.Replaces = slowest.stream != ""
	if !next.Replaces {
		slowest = mark{stream: bounds.Identity, done: bounds.Last} // a new trigger starts at the end
	}
	next.Stream = slowest.stream
	next.Done = slowest.done
	if start, _ := slowest.in(bounds, ""); start.done < layout.After {
		// One share must first get through the messages that have the subjects of an earlier layout.
		if stored.Subjects == nil {
			return nil, nil
		}
		next.Subjects = nil
	}
	return &next, nil
}

// slowestMark prefers a mark of an earlier stream, so that its loss is recorded.
func (q *connection) slowestMark(ctx context.Context, of plan, bounds natsread.Bounds) (slowest mark, err error) {
	for i, s := range q.sharesOf(of) {
		m, err := q.marksOf(s).load(ctx)
		if err != nil || m.stream != bounds.Identity {
			return m, err
		}
		if i == 0 || m.done < slowest.done {
			slowest = m
		}
	}
	return slowest, nil
}

// settlePlan returns the plan to work by, and first replaces one that no longer serves.
func (q *connection) settlePlan(ctx context.Context) (plan, error) {
	if err := q.journal.ensure(ctx); err != nil {
		return plan{}, err
	}
	stored, err := q.loadPlan(ctx)
	if err != nil {
		return stored, err
	}
	next, err := q.nextPlan(ctx, stored)
	if err != nil || next == nil {
		return stored, err
	}
	text, _ := json.Marshal(next) // it has only plain fields
	revision, err := q.journal.swap(ctx, planKey, string(text), stored.revision)
	if err != nil {
		return stored, err
	}
	if revision != 0 {
		// What cannot be removed only takes room.
		for _, s := range q.sharesOf(stored) {
			_ = q.conn.JS.DeleteConsumer(ctx, q.stream.Name, s.durable)
			_ = q.journal.purge(ctx, markKey+s.suffix)
			_ = q.journal.purge(ctx, leaseKey+s.suffix)
		}
	}
	return q.loadPlan(ctx) // another instance's may have won
}

var errNewPlan = errors.New("the stream's subjects have changed, and the trigger is being divided anew")

// watchPlan fails when the plan has been replaced, or should be.
func (q *connection) watchPlan(ctx context.Context, working plan) error {
	for retry.Sleep(ctx, time.Second) {
		stored, err := q.loadPlan(ctx)
		if err != nil {
			return err
		}
		next, err := q.nextPlan(ctx, stored)
		if err != nil {
			return err
		}
		if next != nil || stored.revision != working.revision {
			return errNewPlan
		}
	}
	return context.Cause(ctx)
}
