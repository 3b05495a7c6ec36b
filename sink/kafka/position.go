package kafka

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/fault"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// Each write to the position topic is some entries of the ledger, and then a closing record. That is a stamp, whose key
// is the pipeline's name, or in a write without a batch an empty record with closingKey. It has these headers, and
// wire.HeaderFollows.
const (
	closingKey = "ledger/"
	// headerLedgerFrom is ledger.from. A stamp without it is from a release that kept no ledger.
	headerLedgerFrom = "Tailrace-Ledger-From"
	// headerWriter is the writer's transactional id, which is empty under at-least-once delivery.
	headerWriter = "Tailrace-Transactional-Id"
)

// fetchWait is short, as Open reads only what is already there.
const fetchWait = 50 * time.Millisecond

// positionSpec is the topic that holds the stamps. It has small segments if it may, because the one that is being
// written is never compacted. Confluent Cloud allows none under 50 MiB, and MSK Serverless lets nobody choose.
var positionSpec = topicSpec{own: true, TopicSpec: kafkaconn.TopicSpec{
	Partitions: 1,
	Config:     map[string]string{keyPolicy: "compact"},
	Preferred:  []map[string]string{{keySegmentBytes: "52428800"}, {}},
}}

func checkPositionTopic(t topic) error {
	if _, reported := t.config[keyPolicy]; reported && (!t.compacted || t.retention != forever) {
		return fault.Fatalf("the topic %s would delete the position when it is old", t.name).
			Fixf(`run "tailrace provision --yes" to set its cleanup.policy to compact`)
	}
	return nil
}

// writePosition stores the ledger's changes and a closing record.
//
// A record at an offset that was used before shows that the log was cut back, and the stamp would vouch for what was
// lost. Exactly once, the error keeps it from being committed. At least once there is no commit to withhold, so the
// closing record says at which offset it belongs, and no reader trusts it at an earlier one.
func (w *writer) writePosition(ctx context.Context, key string, value []byte) error {
	records := w.ledger.appendChanges(nil, w.sequence)
	records = append(records, kgo.Record{Key: []byte(key), Value: value, Headers: []kgo.RecordHeader{
		{Key: wire.HeaderFollows, Value: strconv.AppendInt(nil, w.sequence+int64(len(records)), 10)},
		{Key: headerLedgerFrom, Value: strconv.AppendInt(nil, w.ledger.from, 10)},
		{Key: headerWriter, Value: []byte(w.opts.transactionalID())},
	}})
	for i := range records {
		records[i].Topic = w.positions.name
	}
	acked, err := w.send(ctx, records)
	if err != nil {
		return err
	}
	p := partitionID{topic: w.positions.name}
	if acked[p].first < w.sequence {
		return errors.New(cutBack.describe(p))
	}
	w.sequence = acked[p].end
	return nil
}

// positionLog is what the end of the position topic says.
type positionLog struct {
	tail sink.Tail
	// start and end bound its offsets, and committedEnd follows its last committed record.
	start, end, committedEnd int64
	// ledgerFrom and writer are from the last closing record.
	ledgerFrom int64
	writer     string
}

// readPositionLog reads up to the high watermark. The last stable offset, at which a reader of committed records would
// usually stop, can still lie before the newest commit. Resuming from the stamp before that one would repeat a
// transaction.
func (w *writer) readPositionLog(ctx context.Context) (positionLog, error) {
	ends, err := w.client.EndOffsets(ctx, w.positions.name)
	if err != nil {
		return positionLog{}, err
	}
	return w.readPositionLogUpTo(ctx, ends[0])
}

// readPositionLogUpTo looks ever further back from an offset, until it finds a committed stamp.
func (w *writer) readPositionLogUpTo(ctx context.Context, end int64) (positionLog, error) {
	log := positionLog{tail: sink.Tail{Identity: w.positions.id}, ledgerFrom: noLedger, end: end}
	starts, err := w.client.StartOffsets(ctx, w.positions.name)
	if err != nil {
		return log, err
	}
	log.start = starts[0]
	from := log.end
	for reach := int64(64); from > log.start; reach *= 16 {
		from = max(log.start, log.end-reach)
		err := w.scanPositions(ctx, from, log.end, func(record *kgo.Record) error {
			log.read(record, w.opts.Pipeline)
			return nil
		})
		if err != nil || log.tail.Stamp != "" {
			return log, err
		}
	}
	// Someone has deleted the records, if there ever were any.
	log.tail.Sequence = uint64(log.start)
	log.tail.Uncertain = log.start > 0
	log.committedEnd = max(log.committedEnd, log.start)
	return log, nil
}

// read takes in the next committed record.
func (l *positionLog) read(record *kgo.Record, pipeline string) {
	l.committedEnd = record.Offset + 1
	isStamp := string(record.Key) == pipeline
	if !isStamp && string(record.Key) != closingKey {
		return
	}
	headers := map[string]string{}
	for _, header := range record.Headers {
		headers[header.Key] = string(header.Value)
	}
	belongsAt, _ := strconv.ParseInt(headers[wire.HeaderFollows], 10, 64)
	trusted := record.Offset >= belongsAt
	if isStamp {
		l.tail.Rewound = !trusted
	}
	if !trusted {
		return
	}
	if isStamp {
		l.tail.Stamp = string(record.Value)
		l.tail.Sequence = uint64(record.Offset + 1)
	}
	l.writer = headers[headerWriter]
	from, err := strconv.ParseInt(headers[headerLedgerFrom], 10, 64)
	if err != nil {
		from = noLedger
		if record.Attrs.IsTransactional() {
			l.writer = pipeline // the only transactional id that such a release had
		}
	}
	l.ledgerFrom = from
}

// readLedger returns the stored ledger. Its from is noLedger if there is none, or someone has deleted its beginning.
func (w *writer) readLedger(ctx context.Context, log positionLog) (*ledger, error) {
	stored := newLedger(log.ledgerFrom)
	if log.ledgerFrom == noLedger {
		return stored, nil
	}
	if log.ledgerFrom < log.start {
		stored.from = noLedger
	}
	return stored, w.scanPositions(ctx, max(log.ledgerFrom, log.start), log.end, func(record *kgo.Record) error {
		if err := stored.read(record); err != nil {
			return fault.Fatalf("the record at offset %d of the topic %s cannot be read", record.Offset, record.Topic).
				Fixf("run the version of Tailrace that wrote it, or a later one")
		}
		return nil
	})
}

// scanPositions visits the committed records between two offsets. It goes on for as long as they keep arriving.
func (w *writer) scanPositions(ctx context.Context, from, end int64, visit func(*kgo.Record) error) error {
	reader, err := kafkaconn.Dial(ctx, w.opts.Cluster,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{w.positions.name: {0: kgo.NewOffset().At(from)}}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // they show how far reading has got through aborted records
		kgo.FetchMaxWait(fetchWait),
	)
	if err != nil {
		return err
	}
	defer reader.Close()
	for next := from; next < end; {
		polling, cancel := reader.WithPatience(ctx, kafkaconn.Timeout)
		fetches := reader.PollFetches(polling)
		err := cmp.Or(context.Cause(polling), fetches.Err())
		cancel()
		if err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			next = record.Offset + 1
			if record.Attrs.IsControl() {
				continue
			}
			if err := visit(record); err != nil {
				return err
			}
		}
	}
	return nil
}
