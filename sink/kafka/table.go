package kafka

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// writerName tells this pipeline's records from those of another that shares a topic. It is empty for a sink that
// never sweeps.
func (o Options) writerName() string {
	if !o.Tombstones {
		return ""
	}
	return o.metaTopic()
}

// checkTable refuses a collection's topic that would lose documents of a table, or keep all their versions.
func (o Options) checkTable(t topic) error {
	if _, reported := t.config[keyPolicy]; o.Table && reported && t.config[keyPolicy] != "compact" {
		return fault.Fatalf(`%s is "latest", but the topic %s has the %s %s`,
			o.key("retain"), t.name, keyPolicy, t.config[keyPolicy]).
			Fixf("run tailrace provision to make that compact, which removes its history; or use another topic")
	}
	return nil
}

// Collections implements sink.Table.
func (s *Sink) Collections(context.Context) ([]event.Namespace, error) {
	if held := s.held.Load(); held != nil {
		return *held, nil
	}
	return nil, errors.New("the sink has not been opened")
}

// ScanTable implements sink.Table.
func (s *Sink) ScanTable(ctx context.Context, ns event.Namespace, visit func(sink.Entry)) error {
	admin, err := dialTopicAdmin(ctx, s.opts)
	if err != nil {
		return err
	}
	defer admin.client.Close()
	topics, err := admin.topicsOf(ctx, ns)
	if err != nil {
		return admin.client.Explain("list the topics", err)
	}
	template, name := s.opts.Topics.For(ns), wire.NamespaceHeader(ns)
	// A record that names no writer is taken over only if the configuration has claimed the topic as its table. Another
	// program's also names no collection, but in a topic for just this one, it can be of no other.
	ours := s.opts.writerName()
	takesForeign := !newNames(s.opts).shared(template) && !template.VariesByMessage()
	leftUnmarked := false
	visitRecord := func(record *kgo.Record) error {
		header := kafkaconn.Headers(record)
		of, op := header(wire.HeaderNamespace), event.Op(header(wire.HeaderOp))
		if record.Attrs.IsControl() || op.WholeCollection() {
			return nil
		}
		writer := header(wire.HeaderWriter)
		isOthers := of != name && (of != "" || !takesForeign) || writer != ours && (writer != "" || !s.opts.Table)
		leftUnmarked = leftUnmarked || isOthers && writer == "" && of == name && record.Value != nil
		entry := sink.Entry{
			Partition: record.Partition,
			Key:       record.Key,
			Time:      sink.TimeOf(header(wire.HeaderOrder), header(wire.HeaderID), op),
			Removes:   record.Value == nil || isOthers,
		}
		if isOthers {
			entry.Time = 0 // it has only taken the key over
		}
		if template.VariesByMessage() {
			entry.Destination = record.Topic
		}
		visit(entry)
		return nil
	}
	for _, topic := range topics {
		if err := admin.scanIfCompacted(ctx, topic, visitRecord); err != nil {
			return admin.client.Explain("read the topic "+topic, err)
		}
	}
	if leftUnmarked {
		s.opts.Log.Warn("the sweep leaves records that name no writer, so documents that are gone may stay; "+
			`if no other pipeline writes there, set `+s.opts.key("retain")+` = "latest"`, "collection", ns.String())
	}
	return nil
}

// topicsOf returns those that exist and can have a collection's messages.
func (a *topicAdmin) topicsOf(ctx context.Context, ns event.Namespace) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	all, err := a.client.Topics(ctx)
	wanted := regexp.MustCompile(a.opts.Topics.For(ns).RegexpFor(a.opts.Prefix, ns))
	isOther := func(name string) bool { return !wanted.MatchString(name) || a.opts.isOfAnyPipeline(name) }
	return slices.DeleteFunc(all.Names(), isOther), err
}

func (a *topicAdmin) scanIfCompacted(ctx context.Context, name string, visit func(*kgo.Record) error) error {
	describing, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	t, err := a.describe(describing, name)
	if err != nil || !t.compacted && !a.opts.Table {
		return err
	}
	starts, errStarts := a.client.StartOffsets(ctx, name)
	ends, errEnds := a.client.EndOffsets(ctx, name)
	if err := errors.Join(errStarts, errEnds); err != nil {
		return err
	}
	for partition, end := range ends {
		if err := a.opts.Cluster.Scan(ctx, name, partition, starts[partition], end, visit); err != nil {
			return err
		}
	}
	return nil
}

// partitionInTable returns the partition of a table's record. A consumer reads partitions in no order, so a key that
// moved when its topic got more of them could end on its old value. Keys therefore keep to those that there were first.
func (w *writer) partitionInTable(t topic, record *kgo.Record) int32 {
	first, known := w.ledger.spreads.values[tableTopic(t.name)]
	if !known || first.TopicID != t.knownID() || first.Partitions > t.partitions {
		first = spread{TopicID: t.knownID(), Partitions: t.partitions}
		w.ledger.spreads.set(tableTopic(t.name), first)
	}
	if first.Partitions < t.partitions && !w.warnedOfSpread {
		w.warnedOfSpread = true
		w.opts.Log.Warn("the table keeps to its first partitions; to use all, give it a new topic",
			"topic", t.name, "partitions", t.partitions, "used", first.Partitions)
	}
	return int32(likeJava.Partition(record, first.Partitions))
}
