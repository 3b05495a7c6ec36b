package kafka

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
)

// This file reads and writes the markers that end transactions.

// outcome is how the transaction of a record has ended in its partition.
type outcome int

const (
	// unknown is for a record that is gone, is in no transaction, or may not be read.
	unknown outcome = iota
	committed
	aborted
	// unmarked is for a record after which its producer has written nothing.
	unmarked
	// runsOn is for a record after which its producer has written more records, and no marker.
	runsOn
)

// markerSearch follows one partition from a record to its producer's next marker.
type markerSearch struct {
	offset, end int64
	producer    int64
	outcome     outcome
}

// take reports whether the search is over.
func (s *markerSearch) take(record *kgo.Record) bool {
	switch isMarker := record.Attrs.IsControl(); {
	case s.outcome == unknown:
		if record.Offset != s.offset || isMarker || !record.Attrs.IsTransactional() {
			return true
		}
		s.producer = record.ProducerID
		s.outcome = unmarked
	case record.ProducerID != s.producer:
	case !isMarker:
		s.outcome = runsOn
	default:
		var key kmsg.ControlRecordKey
		s.outcome = aborted
		if key.ReadFrom(record.Key) == nil && key.Type == kmsg.ControlRecordKeyTypeCommit {
			s.outcome = committed
		}
		return true
	}
	return record.Offset+1 >= s.end
}

// outcomes reads how the record before each of some ends has fared. now has those partitions. That takes the right to
// read their topics, which publishing does not need.
func (w *writer) outcomes(
	ctx context.Context, now *census, ends map[partitionID]partitionEnd,
) (map[partitionID]outcome, error) {
	searches := map[partitionID]*markerSearch{}
	starts := map[string]map[int32]kgo.Offset{}
	for p, end := range ends {
		if end.Offset == 0 || now.ends[p].Offset < end.Offset {
			continue
		}
		searches[p] = &markerSearch{offset: end.Offset - 1, end: now.ends[p].Offset}
		if starts[p.topic] == nil {
			starts[p.topic] = map[int32]kgo.Offset{}
		}
		starts[p.topic][p.number] = kgo.NoResetOffset().At(end.Offset - 1)
	}
	found := map[partitionID]outcome{}
	if len(searches) == 0 {
		return found, nil
	}
	const fetchBytes = 4 << 20
	reader, err := kafkaconn.Dial(ctx, w.opts.Cluster, kgo.ConsumePartitions(starts), kgo.KeepControlRecords(),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchMaxBytes(fetchBytes), kgo.FetchMaxWait(fetchWait))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	finish := func(p partitionID) {
		delete(searches, p)
		reader.RemoveConsumePartitions(map[string][]int32{p.topic: {p.number}})
	}
	var warnOfRefusal sync.Once
	for len(searches) > 0 {
		polling, cancel := reader.WithPatience(ctx, kafkaconn.Timeout)
		fetches := reader.PollFetches(polling)
		isSilent := polling.Err() != nil
		cancel()
		if isSilent {
			// Compaction can leave nothing to fetch, for good.
			w.opts.Log.Warn("some partitions sent nothing, and were not checked for lost markers",
				"count", len(searches))
			return found, ctx.Err()
		}
		for _, failed := range fetches.Errors() {
			if errors.Is(failed.Err, kerr.TopicAuthorizationFailed) {
				warnOfRefusal.Do(func() {
					w.opts.Log.Warn("Kafka may have lost a transaction's markers, and the user may not read a topic "+
						"to check that; grant it Read", "topic", failed.Topic)
				})
			} else if !errors.Is(failed.Err, kerr.OffsetOutOfRange) {
				return nil, w.client.Explain("read the topic "+failed.Topic, failed.Err)
			}
			finish(partitionID{failed.Topic, failed.Partition})
		}
		for record := range fetches.RecordsAll() {
			p := partitionID{record.Topic, record.Partition}
			if search := searches[p]; search != nil && search.take(record) {
				found[p] = search.outcome
				finish(p)
			}
		}
	}
	return found, nil
}

// mark runs a transaction without records over some partitions, which leaves only its markers. The client cannot do
// that, so these are Kafka's own requests. It returns errMarked if it succeeds.
func (w *writer) mark(ctx context.Context, step marking, how kgo.TransactionEndTry, partitions []partitionID) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	producer, epoch, err := w.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := kmsg.NewPtrAddPartitionsToTxnRequest()
	add.TransactionalID = w.opts.transactionalID()
	add.ProducerID = producer
	add.ProducerEpoch = epoch
	byTopic := map[string][]int32{}
	for _, p := range partitions {
		byTopic[p.topic] = append(byTopic[p.topic], p.number)
	}
	for name, numbers := range byTopic {
		add.Topics = append(add.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: name, Partitions: numbers})
	}
	added, err := add.RequestWith(ctx, w.client)
	if err != nil {
		return err
	}
	for _, t := range added.Topics {
		for _, p := range t.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	if err != nil {
		return err
	}

	end := kmsg.NewPtrEndTxnRequest()
	end.TransactionalID = add.TransactionalID
	end.ProducerID = producer
	end.ProducerEpoch = epoch
	end.Commit = bool(how)
	ended, err := end.RequestWith(ctx, w.client)
	if err == nil {
		err = kerr.ErrorForCode(ended.ErrorCode)
	}
	if err != nil {
		return err
	}
	w.marked[step] = true
	w.opts.Log.Debug("ended an open transaction", "committed", end.Commit, "partitions", len(partitions))
	return errMarked
}
