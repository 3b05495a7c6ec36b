package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/sink"
)

// provision starts the fixes of some flaws, and orAtLeastOnce ends some.
const provision = `run "tailrace provision --yes" to `

func (s *Sink) orAtLeastOnce() string { return ", or set " + s.key("delivery") + ` = "at_least_once"` }

// ensureStream creates the stream if it is missing. It changes nothing of one but its metadata.
func (s *Sink) ensureStream(ctx context.Context, nc *natsconn.Conn) (jetstream.Stream, error) {
	version := nc.Core.ConnectedServerVersion()
	if err := s.checkVersion(version); err != nil {
		return nil, err
	}
	stream, err := nc.JS.Stream(ctx, s.opts.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		_, err = nc.JS.CreateStream(ctx, s.newStream(version))
		if natsconn.JetStreamCode(err) == natsconn.CodeSubjectsOverlap {
			return nil, s.overlapError(ctx)
		}
		err = nc.CreationError("the stream "+s.opts.Stream, err)
		if err == nil {
			s.opts.Log.Info("created the stream", "stream", s.opts.Stream, "subjects", s.opts.Prefix+".>")
			stream, err = nc.JS.Stream(ctx, s.opts.Stream) // the reply to a creation may not say which server has it
		}
	}
	if err != nil {
		return nil, err
	}
	if config := stream.CachedInfo().Config; s.lacksMark(config) && len(s.flaws(config)) == 1 {
		markOwnSubjects(&config)
		update := func(ctx context.Context, nc *natsconn.Conn) error {
			_, err := nc.JS.UpdateStream(ctx, config)
			return err
		}
		if err := s.opts.Server.Peek(ctx, update); err != nil {
			s.opts.Log.Warn("the stream cannot be marked as having subjects from templates", "cause", err)
		}
		if stream, err = nc.JS.Stream(ctx, s.opts.Stream); err != nil {
			return nil, err
		}
	}
	if flaws := s.flaws(stream.CachedInfo().Config); flaws != nil {
		return nil, flaws[0].err
	}
	if err := s.storeLayout(ctx, stream.CachedInfo()); err != nil {
		return nil, err
	}
	return stream, s.checkRepublish(ctx, stream.CachedInfo().Config)
}

// overlapError is for a stream that cannot be created, because another takes some of its subjects. That one is mostly
// another pipeline's, so using it is no fix.
func (s *Sink) overlapError(ctx context.Context) error {
	other := "another stream"
	if name := s.streamWithOurSubjects(ctx); name != "" {
		other = "the stream " + name
	}
	return fault.Fatalf("the stream %s cannot be created, as %s already takes subjects under %s",
		s.opts.Stream, other, s.opts.Prefix).
		Fixf("give this pipeline a %s of its own, which does not start with another's and a dot; "+
			"only if that stream was made for this pipeline, name it in %s instead", s.key("prefix"), s.key("stream"))
}

// streamWithOurSubjects returns "" if there is none, or if NATS does not say.
func (s *Sink) streamWithOurSubjects(ctx context.Context) (name string) {
	_ = s.opts.Server.Peek(ctx, func(ctx context.Context, nc *natsconn.Conn) (err error) {
		name, err = nc.JS.StreamNameBySubject(ctx, s.opts.Prefix+".>")
		return err
	})
	return name
}

func (s *Sink) checkVersion(version string) error {
	if s.opts.Delivery == sink.ExactlyOnce && !natsconn.AtLeast(version, 2, 12) {
		return fault.Fatalf("exactly-once delivery needs NATS 2.12 or later, and this server is %s", version).
			Fixf("upgrade it%s", s.orAtLeastOnce())
	}
	if s.opts.Table && !natsconn.AtLeast(version, 2, 11) {
		return fault.Fatalf(`%s = "latest" needs NATS 2.11 or later, and this server is %s`, s.key("retain"), version).
			Fixf("upgrade it")
	}
	return nil
}

func (s *Sink) newStream(version string) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name:        s.opts.Stream,
		Description: "MongoDB changes, published by Tailrace",
		Metadata:    map[string]string{natsconn.StreamIDKey: nuid.Next()},
		Subjects:    []string{s.opts.Prefix + ".>"},
		Storage:     jetstream.FileStorage,
		Replicas:    s.opts.Replicas,
		MaxAge:      s.opts.MaxAge,
		MaxBytes:    s.opts.MaxBytes,
		// The default policy would drop unread messages to make room.
		Discard:            jetstream.DiscardNew,
		AllowAtomicPublish: natsconn.AtLeast(version, 2, 12),
		AllowBatchPublish:  natsconn.AtLeast(version, 2, 14),
	}
	if s.opts.OwnSubjects {
		markOwnSubjects(&config)
		config.Metadata[natsconn.LayoutKey] = s.opts.Layout.String()
	}
	if s.opts.Table {
		makeTable(&config)
	}
	return config
}

// markOwnSubjects tells Tailrace's own consumers not to select by subject. One that was started with the usual layout
// in mind would otherwise pass over every message in silence.
func markOwnSubjects(config *jetstream.StreamConfig) {
	metadata := map[string]string{natsconn.OwnSubjectsKey: "true"}
	maps.Copy(metadata, config.Metadata)
	config.Metadata = metadata
}

func (s *Sink) lacksMark(config jetstream.StreamConfig) bool {
	return s.opts.OwnSubjects && config.Metadata[natsconn.OwnSubjectsKey] == ""
}

// flaw is a setting of a stream that keeps the pipeline from running.
type flaw struct {
	err error
	// correct removes the flaw, and change says how. correct is nil if there is no safe way.
	change  string
	correct func(*jetstream.StreamConfig)
}

func (s *Sink) flaws(cfg jetstream.StreamConfig) []flaw {
	if kind := unwritableKind(cfg); kind != "" {
		err := fault.Fatalf("the stream %s is %s, and takes no messages from Tailrace", cfg.Name, kind).
			Fixf("name another in %s", s.key("stream"))
		return []flaw{{err: err}}
	}
	ours := s.opts.Prefix + ".>"
	exactlyOnce := s.opts.Delivery == sink.ExactlyOnce
	foreign := natsconn.Outside(cfg.Subjects, s.opts.Prefix)
	flaws := s.tableFlaws(cfg)
	if !natsconn.AnyCovers(cfg.Subjects, ours) {
		f := flaw{
			err: fault.Fatalf("the stream %s takes the subjects %v, not all of %s", cfg.Name, cfg.Subjects, ours).
				Fixf("add %s to its subjects, or change %s or %s", ours, s.key("prefix"), s.key("stream")),
		}
		if !exactlyOnce || len(foreign) == 0 {
			f.change = "make it take " + ours
			f.correct = func(c *jetstream.StreamConfig) { c.Subjects = slices.Concat(foreign, []string{ours}) }
		}
		flaws = append(flaws, f)
	}
	if s.lacksMark(cfg) {
		flaws = append(flaws, flaw{
			err: fault.Fatalf("the stream %s does not say that its subjects come from templates", cfg.Name).
				Fixf(provision + "note that in its metadata"),
			change:  "note that its subjects come from templates",
			correct: markOwnSubjects,
		})
	}
	if cfg.NoAck {
		flaws = append(flaws, flaw{
			err: fault.Fatalf("the stream %s sends no acknowledgements", cfg.Name).
				Fixf(provision + "turn its no_ack setting off"),
			change:  "turn no_ack off",
			correct: func(c *jetstream.StreamConfig) { c.NoAck = false },
		})
	}
	if !exactlyOnce {
		return flaws
	}
	if cfg.Retention != jetstream.LimitsPolicy {
		flaws = append(flaws, flaw{
			err: fault.Fatalf("the stream %s has %s retention, which removes the message that holds the position",
				cfg.Name, cfg.Retention).
				Fixf("use a stream with limits retention%s", s.orAtLeastOnce()),
		})
	}
	sharesSubjects := len(cfg.Subjects) > 1 && len(foreign) > 0
	if sharesSubjects || len(cfg.Sources) > 0 {
		flaws = append(flaws, flaw{
			err: fault.Fatalf("the stream %s is shared with other subjects or sources, "+
				"and exactly-once delivery needs it alone", cfg.Name).
				Fixf("give Tailrace a stream of its own%s", s.orAtLeastOnce()),
		})
	}
	if !cfg.AllowAtomicPublish {
		flaws = append(flaws, flaw{
			err: fault.Fatalf("the stream %s does not allow atomic batches, which exactly-once delivery needs",
				cfg.Name).
				Fixf(provision+"turn on its allow_atomic setting%s", s.orAtLeastOnce()),
			change:  "allow atomic batches",
			correct: func(c *jetstream.StreamConfig) { c.AllowAtomicPublish = true },
		})
	}
	return flaws
}

func unwritableKind(cfg jetstream.StreamConfig) string {
	switch {
	case cfg.Sealed:
		return "sealed"
	case cfg.Mirror != nil:
		return "a mirror of " + cfg.Mirror.Name
	case cfg.AllowMsgCounter:
		return "for counters"
	}
	return ""
}

// weaknesses returns a warning for each setting that lets the pipeline run, but can lose messages.
func (s *Sink) weaknesses(cfg jetstream.StreamConfig) (all []string) {
	warnIf := func(weak bool, text string) {
		if weak {
			all = append(all, fmt.Sprintf(text, cfg.Name))
		}
	}
	warnIf(natsconn.DropsOld(cfg), "at its limit the stream %s drops old messages, read or not; "+
		"with the discard policy new, reading would pause instead")
	warnIf(cfg.MaxMsgsPerSubject > 0 && !cfg.DiscardNewPerSubject && !s.opts.Table,
		"the stream %s keeps only the newest messages of each subject, and drops the others, read or not; "+
			"remove its max_msgs_per_subject")
	warnIf(cfg.Storage == jetstream.MemoryStorage,
		"the stream %s is kept in memory, and a restart of NATS empties it; use a stream with file storage")
	warnIf(cfg.PersistMode == jetstream.AsyncPersistMode,
		"the stream %s acknowledges messages before it has written them, so a crash of NATS can lose some; "+
			"use a stream without persist_mode async")
	warnIf(cfg.Retention == jetstream.InterestPolicy,
		"the stream %s has interest retention, and drops each message that no consumer is waiting for; "+
			"create the consumers first, or use a stream with limits retention")
	warnIf(cfg.SubjectDeleteMarkerTTL > 0 && s.opts.Delivery == sink.ExactlyOnce,
		"NATS writes markers into the stream %s when messages expire, "+
			"and each interrupts exactly-once delivery; remove its subject_delete_marker_ttl")
	warnIf(s.republishes(cfg), "the stream %s republishes its messages; plain subscribers get them all, "+
		"but a stream that takes them refuses most; let such a stream use this one as a source instead")
	return all
}
