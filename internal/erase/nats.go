package erase

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/internal/read"
	"tailrace/internal/read/natsread"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// NATS is a Broker that removes each message at once, and has the server overwrite it.
type NATS struct {
	natsread.NATS
	// Journal is the stream of the triggers' dead letters.
	Journal string
}

// natsFindings is where a document is in NATS.
type natsFindings struct {
	NATS
	search *Search
	// identity is that of the stream in which messages has the sequences, in order.
	identity string
	messages []uint64
	// lastSubject is that of the last of them.
	lastSubject string
	letters     []uint64
	objects     []*jetstream.ObjectInfo
}

// Find implements Broker.
func (n NATS) Find(ctx context.Context, s *Search) (Removal, error) {
	f := &natsFindings{NATS: n, search: s}
	return f.remove, f.each(ctx, f.findMessages, f.findLetters, f.findObjects)
}

// each takes some steps over one connection.
func (f *natsFindings) each(ctx context.Context, steps ...func(context.Context, *natsconn.Conn) error) error {
	conn, err := natsconn.Dial(ctx, f.Server)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, step := range steps {
		if err := step(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}

func (f *natsFindings) findMessages(ctx context.Context, conn *natsconn.Conn) error {
	info, err := conn.StreamInfo(ctx, f.Stream)
	if info == nil {
		return err
	}
	f.identity = natsconn.StreamIdentity(info)
	ns := f.search.namespace
	names := slices.Compact([]string{ns.String(), wire.NamespaceHeader(ns)})
	all := read.Options{Filter: message.Filter{Namespaces: rules.PatternsOf(names)}, FromStart: true, Tombstones: true}
	if !f.search.bodiesNameTheirDocument() {
		all.Filter.Namespaces = nil // another collection's stub may name the same large body
	}
	err = f.Read(ctx, all, func(m message.Message) error {
		if f.search.matches(m) {
			f.messages = append(f.messages, m.Sequence)
			f.lastSubject = m.Destination
		}
		return nil
	})
	if err != nil || f.messages == nil {
		return err
	}
	f.search.add(Finding{Where: "the stream " + f.Stream, What: Messages, Count: len(f.messages)})
	if f.Table {
		f.search.report.warn("No client can read the entries that the table %s has replaced, "+
			"but they stay in the server's files until it rewrites those.", f.Stream)
	}
	return f.warnOfSlowConsumers(ctx, conn)
}

func (f *natsFindings) warnOfSlowConsumers(ctx context.Context, conn *natsconn.Conn) error {
	stream, err := conn.JS.Stream(ctx, f.Stream)
	if err != nil {
		return conn.Explain("look up the stream "+f.Stream, err)
	}
	consumers := stream.ListConsumers(ctx)
	for c := range consumers.Info() {
		filters := append([]string{c.Config.FilterSubject}, c.Config.FilterSubjects...)
		selectsIt := !natsread.HasFilter(c.Config) || natsconn.AnyCovers(filters, f.lastSubject)
		isBehind := c.AckFloor.Stream < slices.Max(f.messages) && (c.NumPending > 0 || c.NumAckPending > 0)
		if c.Config.Durable != "" && selectsIt && isBehind {
			f.search.report.warn("The consumer %s of %s is not done with the document's last message. "+
				"If that is its delete, the consumer will keep the document.", c.Name, f.Stream)
		}
	}
	return conn.Explain("list the consumers of "+f.Stream, consumers.Err())
}

// findLetters also finds those of triggers that are no longer configured.
func (f *natsFindings) findLetters(ctx context.Context, conn *natsconn.Conn) error {
	subject := strings.Join([]string{f.Journal, "*", string(queue.DeadLetter), "*"}, ".")
	err := eachMessage(ctx, conn, f.Journal, subject, func(_ jetstream.Stream, stored *jetstream.RawStreamMsg) error {
		if f.search.matches(message.Of(stored.Header.Get, stored.Data)) {
			f.letters = append(f.letters, stored.Sequence)
		}
		return nil
	})
	f.search.add(Finding{Where: "the stream " + f.Journal, What: DeadLetters, Count: len(f.letters)})
	return err
}

// eachMessage visits those on some subjects of a stream, which need not exist.
func eachMessage(
	ctx context.Context, conn *natsconn.Conn, name, subject string,
	visit func(jetstream.Stream, *jetstream.RawStreamMsg) error,
) error {
	stream, err := conn.JS.Stream(ctx, name)
	if err == nil {
		natsconn.AskOnlyLeader(stream)
	}
	for next := uint64(1); err == nil; {
		var stored *jetstream.RawStreamMsg
		stored, err = stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(subject))
		if err == nil {
			next = stored.Sequence + 1
			err = visit(stream, stored)
		}
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	}
	return conn.Explain("go through the stream "+name, err)
}

// findObjects looks in the stream's bucket, and in each tenant's.
func (f *natsFindings) findObjects(ctx context.Context, conn *natsconn.Conn) error {
	var buckets []string
	names := conn.JS.StreamNames(ctx)
	for name := range names.Name() {
		rest, isOurs := strings.CutPrefix(name, natsconn.ObjectStream(wire.Bucket(f.Stream)))
		if isOurs && (rest == "" || rest[0] == '_') {
			buckets = append(buckets, wire.Bucket(f.Stream)+rest)
		}
	}
	if err := names.Err(); err != nil {
		return conn.Explain("list the buckets", err)
	}
	for _, bucket := range buckets {
		if err := f.findIn(ctx, conn, bucket); err != nil {
			return conn.Explain("read the bucket "+bucket, err)
		}
	}
	return nil
}

func (f *natsFindings) findIn(ctx context.Context, conn *natsconn.Conn, bucket string) error {
	store, err := conn.JS.ObjectStore(ctx, bucket)
	if err != nil {
		return err
	}
	objects, err := store.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return err
	}
	before := len(f.objects)
	for _, object := range objects {
		isOurs, err := f.search.matchesLarge(object.Name, func() ([]byte, error) {
			var body bytes.Buffer
			err := conn.ReadObject(ctx, object, &body)
			return body.Bytes(), err
		})
		switch {
		case errors.Is(err, natsconn.ErrDamaged):
			f.search.unreadable++
		case err != nil:
			return err
		case isOurs && f.search.othersLarge[object.Name]:
			const why = "for another document, which has the same content"
			f.search.add(Finding{Where: "the bucket " + bucket, What: LargeBodies, Count: 1, Remains: why})
		case isOurs:
			f.objects = append(f.objects, object)
		}
	}
	f.search.add(Finding{Where: "the bucket " + bucket, What: LargeBodies, Count: len(f.objects) - before})
	return nil
}

// remove leaves the large bodies for last, so that no reader meets a stub without its body.
func (f *natsFindings) remove(ctx context.Context) error {
	return f.each(ctx, f.removeMessages, f.removeLetters, f.removeObjects)
}

func (f *natsFindings) removeMessages(ctx context.Context, conn *natsconn.Conn) error {
	if f.messages == nil {
		return nil
	}
	if err := f.search.awaitCheckpoint(ctx, slices.Max(f.messages)); err != nil {
		return err
	}
	stream, err := conn.JS.Stream(ctx, f.Stream)
	if err != nil {
		return conn.Explain("look up the stream "+f.Stream, err)
	}
	if natsconn.StreamIdentity(stream.CachedInfo()) != f.identity {
		return fmt.Errorf("the stream %s was replaced meanwhile; erase again", f.Stream)
	}
	if !f.Table { // whose readers expect messages to go
		if _, err := conn.JS.UpdateStream(ctx, natsconn.WithErased(stream.CachedInfo(), f.messages)); err != nil {
			return conn.Explain("note in the stream "+f.Stream+" which messages are erased", err)
		}
	}
	return conn.Explain("remove a message of the stream "+f.Stream, wipe(ctx, stream, f.messages...))
}

// wipe passes over the messages that are gone already.
func wipe(ctx context.Context, stream jetstream.Stream, sequences ...uint64) error {
	natsconn.AskOnlyLeader(stream)
	for _, sequence := range sequences {
		if err := stream.SecureDeleteMsg(ctx, sequence); err != nil {
			if _, errGet := stream.GetMsg(ctx, sequence); !errors.Is(errGet, jetstream.ErrMsgNotFound) {
				return err
			}
		}
	}
	return nil
}

func (f *natsFindings) removeLetters(ctx context.Context, conn *natsconn.Conn) error {
	if f.letters == nil {
		return nil
	}
	stream, err := conn.JS.Stream(ctx, f.Journal)
	if err == nil {
		err = wipe(ctx, stream, f.letters...)
	}
	return conn.Explain("remove a dead letter", err)
}

// removeObjects wipes each chunk, which the client's own Delete would only release.
func (f *natsFindings) removeObjects(ctx context.Context, conn *natsconn.Conn) error {
	for _, object := range f.objects {
		chunks := "$O." + object.Bucket + ".C." + object.NUID
		err := eachMessage(ctx, conn, natsconn.ObjectStream(object.Bucket), chunks,
			func(stream jetstream.Stream, chunk *jetstream.RawStreamMsg) error {
				return wipe(ctx, stream, chunk.Sequence)
			})
		if err != nil {
			return err
		}
		store, err := conn.JS.ObjectStore(ctx, object.Bucket)
		if err == nil {
			err = store.Delete(ctx, object.Name)
		}
		if err != nil && !errors.Is(err, jetstream.ErrObjectNotFound) {
			return conn.Explain("remove a large body from the bucket "+object.Bucket, err)
		}
	}
	return nil
}
