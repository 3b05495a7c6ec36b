package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/sink"
)

const orAtLeastOnce = `, or set sink.nats.delivery = "at_least_once"`

// ensureStream creates the stream if it is missing. It never changes one.
func (s *Sink) ensureStream(ctx context.Context, nc *conn.NATS) (jetstream.Stream, error) {
	exactlyOnce := s.opts.Delivery == sink.ExactlyOnce
	version := nc.Conn.ConnectedServerVersion()
	if exactlyOnce && !atLeast(version, 12) {
		return nil, event.Fatalf("exactly-once delivery needs NATS 2.12 or later, and this server is %s", version).
			Fixf("upgrade it" + orAtLeastOnce)
	}
	stream, err := nc.JS.Stream(ctx, s.opts.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = nc.JS.CreateStream(ctx, jetstream.StreamConfig{
			Name:        s.opts.Stream,
			Description: "MongoDB changes, published by Tailrace",
			Metadata:    map[string]string{metadataID: nuid.Next()},
			Subjects:    []string{s.opts.Prefix + ".>"},
			Storage:     jetstream.FileStorage,
			Replicas:    s.opts.Replicas,
			MaxAge:      s.opts.MaxAge,
			MaxBytes:    s.opts.MaxBytes,
			// The default policy would drop unread messages to make room.
			Discard:            jetstream.DiscardNew,
			AllowAtomicPublish: atLeast(version, 12),
			AllowBatchPublish:  atLeast(version, 14) && s.opts.Replicas == 1,
		})
		if err = conn.CreationError("the stream "+s.opts.Stream, err); err == nil {
			s.opts.Log.Info("created the stream", "stream", s.opts.Stream, "subjects", s.opts.Prefix+".>")
		}
	}
	if err != nil {
		return nil, err
	}
	return stream, s.checkStream(stream.CachedInfo().Config)
}

// atLeast reports whether version is 2.wantMinor or later.
func atLeast(version string, wantMinor int) bool {
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // what cannot be read counts as old
	return slices.Compare([]int{major, minor}, []int{2, wantMinor}) >= 0
}

func (s *Sink) checkStream(cfg jetstream.StreamConfig) error {
	ours := s.opts.Prefix + ".>"
	switch {
	case !slices.ContainsFunc(cfg.Subjects, func(subject string) bool { return covers(subject, ours) }):
		return event.Fatalf("the stream %s takes the subjects %v, not all of %s", cfg.Name, cfg.Subjects, ours).
			Fixf("add %s to its subjects, or change sink.nats.prefix or sink.nats.stream", ours)
	case cfg.Sealed:
		return event.Fatalf("the stream %s is sealed", cfg.Name).Fixf("name another in sink.nats.stream")
	case cfg.NoAck:
		return event.Fatalf("the stream %s sends no acknowledgements", cfg.Name).Fixf("turn its no_ack setting off")
	case s.opts.Delivery == sink.AtLeastOnce:
		return nil
	case cfg.Retention != jetstream.LimitsPolicy:
		return event.Fatalf("the stream %s has %s retention, which removes the message that holds the position", cfg.Name, cfg.Retention).
			Fixf("use a stream with limits retention" + orAtLeastOnce)
	case len(cfg.Subjects) > 1 || len(cfg.Sources) > 0:
		return event.Fatalf("the stream %s is shared with other subjects or sources, and exactly-once delivery needs it alone", cfg.Name).
			Fixf("give Tailrace a stream of its own" + orAtLeastOnce)
	case !cfg.AllowAtomicPublish:
		return event.Fatalf("the stream %s does not allow atomic batches, which exactly-once delivery needs", cfg.Name).
			Fixf("turn on its allow_atomic setting" + orAtLeastOnce)
	}
	return nil
}

// covers reports whether filter matches every subject that pattern does.
func covers(filter, pattern string) bool {
	have, want := strings.Split(filter, "."), strings.Split(pattern, ".")
	for i, token := range have {
		switch {
		case i == len(want):
			return false
		case token == ">":
			return true
		case want[i] == ">" || token != "*" && token != want[i]:
			return false
		}
	}
	return len(have) == len(want)
}

func (s *Sink) warnOfWeakStream(cfg jetstream.StreamConfig) {
	limited := cfg.MaxBytes > 0 || cfg.MaxMsgs > 0
	if limited && cfg.Discard == jetstream.DiscardOld || cfg.MaxMsgsPerSubject > 0 && !cfg.DiscardNewPerSubject {
		s.opts.Log.Warn("at its limit the stream drops old messages, read or not; with the discard policy new, reading would pause instead",
			"stream", cfg.Name)
	}
	if cfg.Storage == jetstream.MemoryStorage {
		s.opts.Log.Warn("the stream is kept in memory, and a restart of NATS empties it", "stream", cfg.Name)
	}
}
