package main

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// sabotage breaks the promises that the configuration has not broken already.
func (r *rig) sabotage(ctx context.Context, found findings) error {
	if err := r.awaitSnapshots(ctx); err != nil {
		return err
	}
	for _, i := range r.instances {
		i.Signal(syscall.SIGSTOP)
	}
	if _, err := r.awaitProgress(ctx, 3*time.Second); err != nil {
		found.add(stalled, "with both instances stopped: %v", err)
	}
	defer func() {
		for _, i := range r.instances {
			i.Signal(syscall.SIGCONT)
		}
	}()
	return errors.Join(r.harmNATS(ctx), r.harmKafka(ctx), r.abortACanary(ctx))
}

func (r *rig) harmNATS(ctx context.Context) error {
	js := r.nats.Members[0].JS
	s, err := js.Stream(ctx, stream)
	if err != nil {
		return err
	}
	after := uint64(0)
	for _, harm := range []struct {
		op           string
		remove, copy bool
	}{
		{op: "update", remove: true},
		{op: "update", copy: true},
		{op: "insert", remove: true, copy: true},
		{op: "snapshot", copy: true},
	} {
		m, err := s.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject("cdc."+database+".orders."+harm.op))
		if err != nil {
			return err
		}
		after = m.Sequence
		if harm.remove {
			err = s.DeleteMsg(ctx, m.Sequence)
		}
		if harm.copy {
			_, errCopy := js.PublishMsg(ctx, &nats.Msg{Subject: m.Subject, Data: m.Data})
			err = errors.Join(err, errCopy)
		}
		if err != nil {
			return err
		}
	}
	_, err = js.Publish(ctx, "cdc.shop.orders.insert", stranger)
	return err
}

// stranger is the insert of a document that MongoDB has never had.
var stranger = []byte(`{"operationType": "insert", "clusterTime": {"$timestamp": {"t": 1, "i": 1}},
	"ns": {"coll": "people"}, "documentKey": {"_id": 1000000007}}`)

const abortedTopic = "aborted"

// abortACanary leaves one where only a reader of aborted records finds it.
func (r *rig) abortACanary(ctx context.Context) error {
	broker := r.kafka.Members[0]
	if _, err := broker.Admin.CreateTopic(ctx, 1, 3, nil, abortedTopic); err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.TransactionalID("sabotage"))
	if err != nil {
		return err
	}
	defer client.Close()
	return errors.Join(
		client.BeginTransaction(),
		client.ProduceSync(ctx, &kgo.Record{Topic: abortedTopic, Value: []byte(canary)}).FirstErr(),
		client.EndTransaction(ctx, kgo.TryAbort))
}

// harmKafka removes the first two inserts of a partition, and adds the first, the third and a row at its end.
func (r *rig) harmKafka(ctx context.Context) error {
	byOp := map[string][]*kgo.Record{}
	err := r.kafka.Members[0].Each(ctx, []string{topic}, func(record *kgo.Record) error {
		doc, err := decode(findings{}, "", record.Value)
		if err != nil {
			return err
		}
		op := doc.Lookup("operationType").StringValue()
		if record.Partition == 0 && len(byOp[op]) < 3 {
			byOp[op] = append(byOp[op], &kgo.Record{Topic: topic, Value: record.Value, Offset: record.Offset})
		}
		return nil
	})
	if err != nil {
		return err
	}
	inserts := byOp["insert"]
	if len(inserts) < 3 || len(byOp["snapshot"]) == 0 {
		return errors.New("the run is too short to be broken")
	}
	upToThird := kadm.Offsets{topic: {0: {Topic: topic, At: inserts[2].Offset}}}
	if _, err := r.kafka.Members[0].Admin.DeleteRecords(ctx, upToThird); err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(r.kafka.Members[0].Address),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer client.Close()
	unknown := &kgo.Record{Topic: topic, Value: stranger}
	return client.ProduceSync(ctx, inserts[0], inserts[2], byOp["snapshot"][0], unknown).FirstErr()
}
