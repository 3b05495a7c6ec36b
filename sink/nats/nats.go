// Package nats publishes to a JetStream stream, exactly once or at least once.
package nats

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// Options configures a Sink.
type Options struct {
	// Section is the sink's table in the configuration, for the fixes in errors.
	Section string
	Server  natsconn.Options
	// Pipeline is the pipeline's name, which marks its stamps in the stream.
	Pipeline string
	Stream   string
	Prefix   string
	Delivery sink.Delivery
	// Replicas, MaxAge and MaxBytes apply when the stream is created. Zero is
	// no limit.
	Replicas int
	MaxAge   time.Duration
	MaxBytes int64
	Explicit Explicit
	// StopsAtLarge says that no large message is ever stored, so that Preflight asks for no bucket.
	StopsAtLarge bool
	// OwnSubjects says that the subjects come from templates, and TenantBuckets that documents choose their buckets.
	OwnSubjects, TenantBuckets bool
	// Layout describes the subjects to readers.
	Layout natsconn.Layout
	// Table keeps one message of each subject, and lets only the marks of deletes reach MaxAge.
	Table bool
	// Subjects has the templates, for a Table.
	Subjects rules.Setting[wire.Template]
	// Beside is what else Tailrace keeps in the account, for which Preflight leaves room.
	Beside []natsconn.Asset
	Log    *slog.Logger
}

// Explicit says which limits someone has chosen. Provisioning corrects only those.
type Explicit struct{ Replicas, MaxAge, MaxBytes bool }

// Sink is a sink.Sink for one stream.
type Sink struct {
	opts Options
	pace *pace
	link *leafLink
	// warned has the weaknesses that have been logged.
	warned sync.Map
}

// New returns a Sink without touching the network.
func New(opts Options) *Sink {
	return &Sink{opts: opts, pace: newPace(), link: &leafLink{log: opts.Log}}
}

// key returns how one of the sink's keys is written.
func (s *Sink) key(name string) string { return cmp.Or(s.opts.Section, "sink.nats") + "." + name }

// Address implements sink.Sink.
func (s *Sink) Address() string {
	hosts, _ := natsconn.Hosts(s.opts.Server.URL) // a bad URL fails in Open
	return strings.Join(hosts, ",") + "/" + s.opts.Stream
}

// Identify implements sink.Sink.
func (s *Sink) Identify(ctx context.Context) (string, error) {
	nc, err := natsconn.Dial(ctx, s.opts.Server)
	if err != nil {
		return "", err
	}
	defer nc.Close()
	info, err := nc.StreamInfo(ctx, s.opts.Stream)
	if info == nil {
		return "", err
	}
	return natsconn.StreamIdentity(info), nil
}

// Validate implements sink.Sink. Every collection has subjects of its own.
func (*Sink) Validate(context.Context) error { return nil }

// Open implements sink.Sink. It does nothing to fence earlier writers: see exactPublisher, whose every write does.
func (s *Sink) Open(ctx context.Context, stamp sink.Stamper) (sink.Writer, sink.Tail, error) {
	nc, err := natsconn.Dial(ctx, s.opts.Server)
	if err != nil {
		return nil, sink.Tail{}, err
	}
	unbind := nc.Bind(ctx)
	defer unbind()
	w, tail, err := s.open(ctx, nc, stamp)
	if err != nil {
		defer nc.Close()
		return nil, sink.Tail{}, nc.Explain("open the stream "+s.opts.Stream, err)
	}
	return w, tail, nil
}

func (s *Sink) open(ctx context.Context, nc *natsconn.Conn, stamp sink.Stamper) (sink.Writer, sink.Tail, error) {
	stream, err := s.ensureStream(ctx, nc)
	if err != nil {
		return nil, sink.Tail{}, err
	}
	info := stream.CachedInfo()
	s.warnOf(info.Config)
	opened := &openStream{
		conn:     nc,
		handle:   stream,
		name:     s.opts.Stream,
		identity: natsconn.StreamIdentity(info),
		sequence: info.State.LastSeq,
		limit:    nc.MessageLimit(info),
		pace:     s.pace,
	}
	if nc.ThroughLeaf(info) {
		opened.link = s.link
		opened.limit = s.link.bound(opened.limit)
	}
	found, err := s.readTail(ctx, opened, info)
	if err != nil {
		return nil, sink.Tail{}, err
	}
	format := newFormatter(s.opts.Prefix, s.opts.Pipeline, stamp)
	if s.opts.Table && s.opts.MaxAge > 0 {
		format.markTTL = []string{max(s.opts.MaxAge, time.Second).String()}
	}
	large := &largeStore{stream: opened, streamConfig: info.Config}
	w := &writer{
		sink:   s,
		stream: opened,
		room:   opened.limit - headerRoom - len(s.opts.Pipeline),
		bucket: wire.Bucket(info.Config.Name),
	}
	if s.opts.Delivery == sink.AtLeastOnce {
		w.publisher = &asyncPublisher{stream: opened, format: format, large: large, documents: map[uint64]struct{}{}}
		return w, found.Tail, nil
	}
	w.publisher = &exactPublisher{
		stream:      opened,
		format:      format,
		large:       large,
		found:       found,
		maxMessages: maxBatchMessages,
		slowAtomic:  info.Config.Replicas == 1 && info.Config.Storage == jetstream.FileStorage,
		takesFast:   info.Config.AllowBatchPublish,
	}
	return w, found.Tail, nil
}

// warnOf logs each of a stream's weaknesses once.
func (s *Sink) warnOf(config jetstream.StreamConfig) {
	for _, weakness := range s.weaknesses(config) {
		if _, repeated := s.warned.LoadOrStore(weakness, true); !repeated {
			s.opts.Log.Warn(weakness)
		}
	}
}
