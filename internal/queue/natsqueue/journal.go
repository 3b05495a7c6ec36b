package natsqueue

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/queue"
)

// journal is a queue.Journal in a stream that all triggers, or all services, share. The stream keeps only the newest
// message on each subject, and each entry has a subject of its own. So has each of a queue's values, such as a mark or
// a lease.
type journal struct {
	conn  *natsconn.Conn
	asset natsconn.Asset
	// owner is the name of the queue.
	owner string
}

func (j *journal) subject(tokens ...string) string {
	return strings.Join(append([]string{j.asset.Stream, j.owner}, tokens...), ".")
}

func (j *journal) ensure(ctx context.Context) error {
	stream, err := j.conn.StreamInfo(ctx, j.asset.Stream)
	switch {
	case err != nil:
		return err
	case stream != nil:
		return checkJournal(stream.Config)
	}
	return j.conn.Explain("create "+j.asset.What, createJournal(ctx, j.conn, j.asset))
}

func (j *journal) Record(ctx context.Context, entry queue.Entry) error {
	headers, body := entry.Stored()
	msg := &nats.Msg{Subject: j.subject(string(entry.Kind), entry.ID), Header: nats.Header{}, Data: body}
	for name, value := range headers {
		msg.Header.Set(name, value)
	}
	ctx, cancel := context.WithTimeout(ctx, natsconn.TimeFor(len(body)))
	defer cancel()
	_, err := j.conn.JS.PublishMsg(ctx, msg)
	return j.conn.Explain("write to "+j.asset.What, err)
}

func (j *journal) Remove(ctx context.Context, entry queue.Entry) error {
	return j.purge(ctx, string(entry.Kind), entry.ID)
}

func (j *journal) purge(ctx context.Context, tokens ...string) error {
	stream, err := j.conn.JS.Stream(ctx, j.asset.Stream)
	if err == nil {
		err = stream.Purge(ctx, jetstream.WithPurgeSubject(j.subject(tokens...)))
	}
	return j.conn.Explain("remove an entry of "+j.asset.What, err)
}

func (j *journal) Find(ctx context.Context, kind queue.Kind, id string) (queue.Entry, bool, error) {
	if id == "" || strings.ContainsAny(id, ".*> \t\r\n") {
		return queue.Entry{}, false, nil // it is not one token of a subject
	}
	msg, err := j.last(ctx, string(kind), id)
	if msg == nil {
		return queue.Entry{}, false, err
	}
	return queue.EntryOf(kind, id, msg.Time, msg.Header.Get, msg.Data), true, nil
}

// Count makes a short-lived consumer, as the server says how many messages wait for one.
func (j *journal) Count(ctx context.Context, kind queue.Kind) (int, error) {
	counter, err := j.conn.JS.CreateConsumer(ctx, j.asset.Stream, jetstream.ConsumerConfig{
		FilterSubject:     j.subject(string(kind), "*"),
		AckPolicy:         jetstream.AckNonePolicy,
		MemoryStorage:     true,
		Replicas:          1,
		InactiveThreshold: time.Second,
	})
	if err != nil {
		return 0, j.readError(err)
	}
	return int(counter.CachedInfo().NumPending), nil
}

// openOnLeader returns a handle for reading. A stream that someone else has made may allow direct gets, and a replica
// that is behind would then hide an entry, or give an old mark or lease.
func (j *journal) openOnLeader(ctx context.Context) (jetstream.Stream, error) {
	stream, err := j.conn.JS.Stream(ctx, j.asset.Stream)
	if err != nil {
		return nil, err
	}
	natsconn.AskOnlyLeader(stream)
	return stream, nil
}

// Entries leaves out those that are recorded after it has begun.
func (j *journal) Entries(ctx context.Context, kind queue.Kind, visit func(queue.Entry) error) error {
	stream, err := j.openOnLeader(ctx)
	if err != nil {
		return j.readError(err)
	}
	prefix := j.subject(string(kind), "")
	next := uint64(1)
	for {
		msg, err := stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(prefix+"*"))
		if err != nil {
			return j.readError(err)
		}
		if msg.Sequence > stream.CachedInfo().State.LastSeq {
			return nil
		}
		id := strings.TrimPrefix(msg.Subject, prefix)
		if err := visit(queue.EntryOf(kind, id, msg.Time, msg.Header.Get, msg.Data)); err != nil {
			return err
		}
		next = msg.Sequence + 1
	}
}

// load returns one of the queue's values with its revision, which is zero if there is none.
func (j *journal) load(ctx context.Context, key string) (value string, revision uint64, err error) {
	msg, err := j.last(ctx, key)
	if msg == nil {
		return "", 0, err
	}
	return string(msg.Data), msg.Sequence, nil
}

// last returns nil if the subject has no message.
func (j *journal) last(ctx context.Context, tokens ...string) (*jetstream.RawStreamMsg, error) {
	stream, err := j.openOnLeader(ctx)
	if err != nil {
		return nil, j.readError(err)
	}
	msg, err := stream.GetLastMsgForSubject(ctx, j.subject(tokens...))
	return msg, j.readError(err)
}

// swap replaces the value at a revision, and returns the new revision. That is zero if another instance was first.
func (j *journal) swap(ctx context.Context, key, value string, revision uint64) (uint64, error) {
	expect := jetstream.WithExpectLastSequencePerSubject(revision)
	ack, err := j.conn.JS.Publish(ctx, j.subject(key), []byte(value), expect)
	if natsconn.WrongSequence(err) {
		return 0, nil
	}
	if err != nil {
		return 0, j.conn.Explain("write to "+j.asset.What, err)
	}
	return ack.Sequence, nil
}

// readError returns nil if err says only that there is nothing to read.
func (j *journal) readError(err error) error {
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	}
	return j.conn.Explain("read "+j.asset.What, err)
}
