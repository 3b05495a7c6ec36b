package nats

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// largeStore keeps the bodies that are too large for a message in an object store.
//
// A body is stored and read back before its stub is published, so a consumer never meets a stub whose body is still to
// come. A crash between the two leaves a body without a stub, which the replay finds under the same name and uses. The
// bucket keeps a body for objectGrace longer than the stream keeps a stub, and a body that has used up half of that
// margin is stored anew.
type largeStore struct {
	stream *openStream
	// streamConfig is what the buckets are made after.
	streamConfig jetstream.StreamConfig
	// buckets has those that have been used lately.
	buckets map[string]*openBucket
}

type openBucket struct {
	stream  *openStream
	name    string
	objects jetstream.ObjectStore
	// config is that of the stream behind it.
	config jetstream.StreamConfig
}

// store stores the bodies that the stubs among units refer to.
func (l *largeStore) store(ctx context.Context, units []sink.Unit) error {
	for m := range sink.Messages(units) {
		if m.Large == nil {
			continue
		}
		name := cmp.Or(m.Large.Bucket, wire.Bucket(l.streamConfig.Name))
		b, err := l.open(ctx, name)
		if err == nil {
			err = b.put(ctx, m.Large)
		}
		if err != nil {
			return l.stream.conn.Explain("store a large message in the bucket "+name, err)
		}
	}
	return nil
}

func (l *largeStore) open(ctx context.Context, name string) (*openBucket, error) {
	const maxOpen = 100
	if b, isOpen := l.buckets[name]; isOpen {
		return b, nil
	}
	objects, config, err := bucketFor(l.streamConfig, name).open(ctx, l.stream.conn)
	if err != nil {
		return nil, err
	}
	if l.buckets == nil || len(l.buckets) >= maxOpen {
		l.buckets = map[string]*openBucket{}
	}
	l.buckets[name] = &openBucket{stream: l.stream, name: name, objects: objects, config: config}
	return l.buckets[name], nil
}

func (b *openBucket) put(ctx context.Context, large *sink.Object) error {
	// A second put would replace the object while consumers may be reading it.
	err := b.verify(ctx, large)
	needed := errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, natsconn.ErrDamaged) ||
		errors.Is(err, errTooOld)
	if !needed {
		return err
	}
	if err := b.upload(ctx, large); err != nil {
		return err
	}
	// The client retries chunks by itself, which can store them out of order.
	return b.verify(ctx, large)
}

func (b *openBucket) upload(ctx context.Context, large *sink.Object) error {
	if room := b.config.MaxBytes; room > 0 && int64(large.Size()) >= room {
		return fault.Fatalf("a message of %s does not fit in the bucket %s, which holds %s in all",
			humanize.IBytes(uint64(large.Size())), b.name, humanize.IBytes(uint64(room))).
			Fixf("raise the max_bytes of the stream %s", b.config.Name)
	}
	chunkSize := min(128<<10, b.stream.limit)
	if most := int(b.config.MaxMsgSize); most > 0 {
		chunkSize = min(chunkSize, most)
	}
	if err := b.stream.checkLink(ctx, chunkSize); err != nil {
		return err
	}
	meta := jetstream.ObjectMeta{Name: large.Name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(chunkSize)}}
	body := large.Open()
	defer body.Close()
	return b.stream.pace.transfer(ctx, b.stream.conn, load{large.Size(), chunkSize}, func(ctx context.Context) error {
		roundTrip := func() error {
			_, err := b.stream.handle.Info(ctx)
			return err
		}
		_, err := b.objects.Put(ctx, meta, &chunkReader{body: body, roundTrip: roundTrip})
		return err
	})
}

// chunkReader gives the client whole chunks, and keeps it from running ahead of the link. The client sends all that it
// can read without waiting for acknowledgements, which would pile up in a leaf node.
type chunkReader struct {
	body io.Reader
	// roundTrip returns when what was sent before has reached JetStream.
	roundTrip func() error
	// chunks counts those since the last round trip.
	chunks int
}

func (r *chunkReader) Read(chunk []byte) (int, error) {
	const chunksInFlight = 16
	if r.chunks == chunksInFlight {
		r.chunks = 0
		if err := r.roundTrip(); err != nil {
			return 0, err
		}
	}
	r.chunks++
	n, err := io.ReadFull(r.body, chunk)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

var errTooOld = errors.New("the stored copy is too old, or the clocks of this host and NATS are far apart")

// verify reads the object back, and fails unless it is whole and recent enough to outlive a stub that is published now.
func (b *openBucket) verify(ctx context.Context, large *sink.Object) error {
	info, err := b.stream.conn.FindObject(ctx, b.objects, b.name, large.Name)
	if err != nil {
		return err
	}
	if time.Since(info.ModTime) > objectGrace/2 {
		return errTooOld
	}
	return b.stream.conn.ReadObject(ctx, info, io.Discard)
}
