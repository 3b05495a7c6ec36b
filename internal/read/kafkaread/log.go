package kafkaread

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/wire"
)

// log is a read.Log.
type log struct {
	kafka  Kafka
	client *kafkaconn.Conn
	admin  *kadm.Client
}

// Connect implements read.Broker.
func (k Kafka) Connect(ctx context.Context) (read.Log, error) {
	l, err := k.dial(ctx)
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (k Kafka) dial(ctx context.Context) (*log, error) {
	client, err := kafkaconn.Dial(ctx, k.Cluster)
	if err != nil {
		return nil, err
	}
	return &log{kafka: k, client: client, admin: kadm.NewClient(client.Client)}, nil
}

// TopicsOf implements read.Broker.
func (k Kafka) TopicsOf(ns event.Namespace) []string {
	return []string{k.Topics.For(ns).Topic(k.Prefix, ns), k.OwnTopic()}
}

func (l *log) Close() { l.client.Close() }

// topics lists those that can have a filter's messages. Of Tailrace's own, only two of this pipeline's can.
func (l *log) topics(ctx context.Context, filter message.Filter) (kadm.TopicDetails, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	all, err := l.client.Topics(ctx)
	k := l.kafka
	ofChanges := regexp.MustCompile(k.expressionFor(filter))
	maps.DeleteFunc(all, func(name string, _ kadm.TopicDetail) bool {
		switch name {
		case k.OwnTopic():
			return !k.needsOwnTopic(filter)
		case wire.Transactions(k.ownPrefix(), k.Pipeline, wire.JSON),
			wire.Transactions(k.Prefix, k.Pipeline, wire.Debezium):
			return !slices.ContainsFunc(filter.Ops, event.Op.OfTransaction)
		}
		return k.IsOwn(name) || !ofChanges.MatchString(name)
	})
	return all, l.client.Explain("list the topics", cmp.Or(err, all.Error()))
}

func lifeOf(topic kadm.TopicDetail) string { return read.LifeOf(topic.Topic + topic.ID.String()) }

func (l *log) Extents(ctx context.Context, filter message.Filter) (read.Extents, error) {
	topics, err := l.topics(ctx, filter)
	if err != nil {
		return nil, err
	}
	return l.extentsOf(ctx, topics)
}

func (l *log) extentsOf(ctx context.Context, topics kadm.TopicDetails) (read.Extents, error) {
	starts, errStarts := l.placeOf(ctx, topics, l.admin.ListStartOffsets)
	ends, errEnds := l.placeOf(ctx, topics, l.admin.ListCommittedOffsets)
	extents := read.Extents{}
	for name, start := range starts {
		extents[name] = read.Extent{Life: start.Life, Removed: start.Sequences, Last: ends[name].Sequences}
	}
	return extents, cmp.Or(errStarts, errEnds)
}

// placeOf returns the place before the offsets that list gives.
func (l *log) placeOf(
	ctx context.Context, topics kadm.TopicDetails, list func(context.Context, ...string) (kadm.ListedOffsets, error),
) (read.Place, error) {
	place := read.Place{}
	if len(topics) == 0 {
		return place, nil // kadm would list every topic
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	offsets, err := list(ctx, topics.Names()...)
	if err := cmp.Or(err, offsets.Error()); err != nil {
		return nil, l.client.Explain("list the topics' offsets", err)
	}
	offsets.Each(func(o kadm.ListedOffset) {
		place.Move(
			read.Point{
				Topic:     o.Topic,
				Life:      lifeOf(topics[o.Topic]),
				Partition: o.Partition,
				Sequence:  uint64(max(o.Offset, 0)),
			},
		)
	})
	return place, nil
}

// placeAt returns the place before the first records of a time or later.
func (l *log) placeAt(ctx context.Context, filter message.Filter, since time.Time) (read.Place, error) {
	topics, err := l.topics(ctx, filter)
	if err != nil {
		return nil, err
	}
	return l.placeOf(ctx, topics, func(ctx context.Context, names ...string) (kadm.ListedOffsets, error) {
		return l.admin.ListOffsetsAfterMilli(ctx, max(since.UnixMilli(), 0), names...)
	})
}

// KeptSince goes by the oldest record of each partition that has lost some. A quiet partition has none, or only recent
// ones, so the topic's retention counts too where it is by age alone.
func (l *log) KeptSince(ctx context.Context, filter message.Filter) (since time.Time, err error) {
	extents, err := l.Extents(ctx, filter)
	if err != nil {
		return since, err
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	for name, extent := range extents {
		if slices.Max(extent.Removed) == 0 {
			continue
		}
		oldest, err := l.admin.ListOffsetsAfterMilli(ctx, 0, name)
		if err := cmp.Or(err, oldest.Error()); err != nil {
			return since, l.client.Explain("list the offsets of "+name, err)
		}
		byAge := l.retentionStart(ctx, name)
		oldest.Each(func(o kadm.ListedOffset) {
			kept := byAge
			if first := time.UnixMilli(o.Timestamp); o.Timestamp > 0 && first.Before(byAge) {
				kept = first
			}
			if o.Offset > 0 && kept.After(since) {
				since = kept
			}
		})
	}
	return since, nil
}

// retentionStart returns the time from which a topic's settings keep every record. That is now if they promise nothing.
func (l *log) retentionStart(ctx context.Context, topic string) time.Time {
	config, _ := l.client.TopicConfig(ctx, topic) // a reader need not be allowed to see it
	age, err := strconv.ParseInt(config["retention.ms"], 10, 64)
	if err != nil || age < 0 || config["retention.bytes"] != "-1" {
		return time.Now()
	}
	return time.UnixMilli(time.Now().UnixMilli() - age)
}

// Follow gives each partition's copy of what concerns a whole collection. It leaves out tombstones, except in a table.
func (l *log) Follow(ctx context.Context, span read.Span, handle func(read.Point, message.Message) error) error {
	wants := func(m message.Message, isMessage bool) bool {
		return isMessage || m.Op.WholeCollection() || l.kafka.Table && m.IsTombstone()
	}
	return (&follower{log: l, span: span, handle: handle, wants: wants}).run(ctx)
}

// Read calls handle for each committed message until ctx ends or handle fails. The order is that of each partition.
func (k Kafka) Read(ctx context.Context, opts read.Options, handle func(message.Message) error) error {
	k.MarkersApart = true // an earlier configuration may have put some there
	// at is how far it has been read. It is nil at first.
	var at read.Place
	return read.ThroughFaults(ctx, opts, func(ctx context.Context) error {
		l, err := k.dial(ctx)
		if err != nil {
			return err
		}
		defer l.Close()
		extents, err := l.Extents(ctx, opts.Filter)
		switch {
		case err != nil:
			return err
		case at == nil && !opts.FromStart:
			at = extents.End()
		case at == nil && !opts.Since.IsZero():
			at, err = l.placeAt(ctx, opts.Filter, opts.Since)
			if err != nil {
				return err
			}
		case at == nil:
			at = read.Place{}
		}
		// A topic that was made anew, or cut back, is read from its start.
		maps.DeleteFunc(at, func(name string, p read.Position) bool { return !extents.Continue(read.Place{name: p}) })
		f := &follower{log: l, span: read.Span{After: at, Filter: opts.Filter}}
		if !opts.Follow {
			f.span.Until = extents.End()
		}
		f.wants = func(m message.Message, isMessage bool) bool {
			return isMessage || opts.EachCopy && m.Op.WholeCollection() || opts.Tombstones && m.IsTombstone()
		}
		f.handle = func(point read.Point, m message.Message) error {
			if err := handle(m); err != nil {
				return read.HandlerError{Err: err}
			}
			at.Move(point)
			return nil
		}
		return f.run(ctx)
	})
}
