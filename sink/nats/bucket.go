package nats

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
)

// objectGrace is how much longer than its stub a large message is kept.
const objectGrace = 24 * time.Hour

// bucket is the object store that a stream's large bodies need.
type bucket struct {
	config jetstream.ObjectStoreConfig
	asset  natsconn.Asset
}

func bucketFor(stream jetstream.StreamConfig, name string) bucket {
	b := bucket{
		config: jetstream.ObjectStoreConfig{
			Bucket:      name,
			Description: "Messages too large for the stream " + stream.Name,
			Replicas:    stream.Replicas,
		},
		asset: natsconn.Asset{
			What:     "the bucket " + name,
			Stream:   natsconn.ObjectStream(name),
			Replicas: stream.Replicas,
			Size:     max(stream.MaxBytes, 256<<20),
		},
	}
	if stream.MaxAge > 0 {
		b.config.TTL = stream.MaxAge + objectGrace
	}
	return b
}

// open creates the bucket if it is missing, and returns it with the settings of the stream behind it.
func (b bucket) open(ctx context.Context, nc *natsconn.Conn) (jetstream.ObjectStore, jetstream.StreamConfig, error) {
	stream, err := nc.JS.Stream(ctx, b.asset.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = b.create(ctx, nc); err == nil {
			stream, err = nc.JS.Stream(ctx, b.asset.Stream)
		}
	}
	if err != nil {
		return nil, jetstream.StreamConfig{}, err
	}
	config := stream.CachedInfo().Config
	if flaws := b.flaws(config); flaws != nil {
		return nil, config, flaws[0].err
	}
	objects, err := nc.JS.ObjectStore(ctx, b.config.Bucket)
	return objects, config, err
}

func (b bucket) create(ctx context.Context, nc *natsconn.Conn) error {
	return nc.Create(ctx, b.asset, func(maxBytes int64) error {
		config := b.config
		config.MaxBytes = maxBytes
		_, err := nc.JS.CreateObjectStore(ctx, config)
		return err
	})
}

// command is create for an administrator.
func (b bucket) command(maxBytes int64) string {
	words := []string{
		"nats", "object", "add", b.config.Bucket,
		"--ttl", b.config.TTL.String(), "--replicas", strconv.Itoa(b.config.Replicas),
	}
	return preflight.Command(append(words, natsconn.SizeFlag("--max-bucket-size", maxBytes)...)...)
}

// flaws returns the settings of the stream behind the bucket with which a body could go before its stub.
func (b bucket) flaws(config jetstream.StreamConfig) (flaws []flaw) {
	name, ttl := b.config.Bucket, b.config.TTL
	if config.MaxAge > 0 && (ttl == 0 || config.MaxAge < ttl) {
		flaws = append(flaws, flaw{
			err: fault.Fatalf("the bucket %s keeps large messages for %s, "+
				"so they may expire before their stubs in the stream", name, config.MaxAge).
				Fixf(provision+"set the max_age of the stream %s to %s", config.Name, ttl),
			change:  "keep large messages as long as their stubs",
			correct: func(c *jetstream.StreamConfig) { c.MaxAge = ttl },
		})
	}
	if natsconn.DropsOld(config) {
		flaws = append(flaws, flaw{
			err: fault.Fatalf("at its limit the bucket %s drops old messages, "+
				"whose stubs are still in the stream", name).
				Fixf(provision+"set the discard policy of the stream %s to new", config.Name),
			change:  "refuse new messages when it is full",
			correct: func(c *jetstream.StreamConfig) { c.Discard = jetstream.DiscardNew },
		})
	}
	return flaws
}
