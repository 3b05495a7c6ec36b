package nats

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/retry"
)

// ErrDamaged says that an object lacks chunks, or does not have its digest.
var ErrDamaged = errors.New("the stored copy is not whole")

// ObjectStream returns the name of the stream behind an object store.
func ObjectStream(bucket string) string { return "OBJ_" + bucket }

// FindObject returns an object's description, or jetstream.ErrObjectNotFound.
//
// Any replica may answer the client's own GetInfo, and one that is behind says that a new object does not exist. So
// that answer counts only if the stream's leader agrees.
func (n *Conn) FindObject(
	ctx context.Context, store jetstream.ObjectStore, bucket, name string,
) (*jetstream.ObjectInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, BehindAPull)
	defer cancel()
	subject := "$O." + bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(name))
	for {
		object, err := store.GetInfo(ctx, name, jetstream.GetObjectInfoShowDeleted())
		if err == nil && object.Deleted {
			return nil, jetstream.ErrObjectNotFound
		}
		if !errors.Is(err, jetstream.ErrObjectNotFound) {
			return object, err
		}
		_, stored, err := n.countOnLeader(ctx, bucket, subject)
		if err != nil {
			return nil, err
		}
		if stored == 0 {
			return nil, jetstream.ErrObjectNotFound
		}
		if !retry.Sleep(ctx, 20*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// countOnLeader returns a bucket's stream, and how many messages its leader has on a subject.
func (n *Conn) countOnLeader(ctx context.Context, bucket, subject string) (jetstream.Stream, uint64, error) {
	stream, err := n.JS.Stream(ctx, ObjectStream(bucket))
	if err != nil {
		return nil, 0, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subject))
	if err != nil {
		return nil, 0, err
	}
	return stream, info.State.Subjects[subject], nil
}

// ReadObject writes an object's body to w, and checks its digest.
//
// The client's own Get has the server push megabytes at once. On a slow link those outlast the server's
// write_deadline, and it closes the connection, at every attempt. Get also waits for ever for a chunk that is gone.
func (n *Conn) ReadObject(ctx context.Context, object *jetstream.ObjectInfo, w io.Writer) error {
	chunks, err := n.chunksOf(ctx, object)
	if err != nil {
		return err
	}
	defer n.RemoveConsumer(chunks)
	digest := sha256.New()
	both := io.MultiWriter(w, digest)
	left := int(object.Chunks)
	write := func(chunk *nats.Msg) error {
		left--
		_, err := both.Write(chunk.Data)
		return err
	}
	// A pull comes back empty while the consumer's replica is behind.
	for moved := time.Now(); left > 0; {
		before := left
		if err := n.Pull(ctx, chunks, min(left, 64), write); err != nil {
			return err
		}
		if left < before {
			moved = time.Now()
		} else if time.Since(moved) > Timeout {
			return ErrStalled
		}
	}
	if jetstream.GetObjectDigestValue(digest) != object.Digest {
		return ErrDamaged
	}
	return nil
}

// chunksOf creates a consumer of an object's chunks, if the stream's leader has them all.
func (n *Conn) chunksOf(ctx context.Context, object *jetstream.ObjectInfo) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, BehindAPull)
	defer cancel()
	subject := "$O." + object.Bucket + ".C." + object.NUID
	stream, stored, err := n.countOnLeader(ctx, object.Bucket, subject)
	if err != nil {
		return nil, err
	}
	if stored != uint64(object.Chunks) {
		return nil, ErrDamaged
	}
	config := ShortLivedConsumer(stream.CachedInfo().Config)
	config.FilterSubject = subject
	return stream.CreateConsumer(ctx, config)
}
