package natsread

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Stream is one connection to the stream. After an error, dial again.
type Stream struct {
	Conn                *natsconn.Conn
	Name, Prefix        string
	templates           rules.Setting[wire.Template]
	markersApart, table bool
}

// Dial connects. The stream need not exist yet.
func (n NATS) Dial(ctx context.Context) (*Stream, error) {
	s := &Stream{Name: n.Stream, Prefix: n.Prefix, templates: n.Templates, markersApart: n.MarkersApart, table: n.Table}
	if n.Client != nil {
		s.Conn = natsconn.Borrow(n.Client)
		return s, nil
	}
	var err error
	s.Conn, err = natsconn.Dial(ctx, n.Server)
	return s, err
}

// Close ends the connection.
func (s *Stream) Close() { s.Conn.Close() }

// Bounds is what a stream holds.
type Bounds struct {
	// Identity tells it from a later stream of its name.
	Identity string
	// First stays where it was when the oldest messages are erased.
	First, Last uint64
	// Continued says that the stream is older than its identity, so that a new one does not mean a new stream.
	Continued bool
	// Transformed says that the stream stores messages under subjects of its own, so that they select nothing.
	Transformed bool
	// Layout is the text of its natsconn.Layout, or empty.
	Layout string
	// KeptSince is a time from which it has every message, or zero if it has lost none from its start.
	KeptSince time.Time
	// Lossy is set if the stream removes messages from its middle, which no reader can notice.
	Lossy error
	// OtherPrefix is set if the stream takes no subject with the reader's prefix.
	OtherPrefix error
}

// Open returns the client's handle on the stream.
func (s *Stream) Open(ctx context.Context) (jetstream.Stream, error) {
	stream, err := s.Conn.JS.Stream(ctx, s.Name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("%s: %w", s.Name, ErrNoStream)
	case err == nil && stream.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy:
		return nil, fault.Fatalf("the stream %s is a work queue, "+
			"and reading it would take messages from its workers", s.Name).
			Fixf("use a stream with limits retention, " +
				"or subscribe to its subjects with a plain NATS client to watch them pass")
	}
	return stream, s.Conn.Explain("look up the stream "+s.Name, err)
}

// Bounds asks the server.
func (s *Stream) Bounds(ctx context.Context) (Bounds, error) {
	stream, err := s.Open(ctx)
	if err != nil {
		return Bounds{}, err
	}
	info := stream.CachedInfo()
	bounds := Bounds{
		Identity:    natsconn.StreamIdentity(info),
		First:       natsconn.FirstSequence(info),
		Last:        info.State.LastSeq,
		Continued:   natsconn.OlderThanItsIdentity(info),
		Transformed: !natsconn.HasUsualSubjects(info.Config, s.Prefix),
	}
	if !natsconn.Transforms(info.Config, s.Prefix) {
		bounds.Layout = info.Config.Metadata[natsconn.LayoutKey]
	}
	if bounds.First > 1 {
		bounds.KeptSince = info.State.FirstTime
	}
	if bounds.First > 1 && info.State.Msgs == 0 {
		bounds.KeptSince = info.State.LastTime // it is empty, and nothing has come since
	}
	hasPrefix := func(subject string) bool { return natsconn.Overlaps(subject, s.Prefix+".>") }
	if subjects := info.Config.Subjects; len(subjects) > 0 && len(info.Config.Sources) == 0 &&
		!slices.ContainsFunc(subjects, hasPrefix) {
		bounds.OtherPrefix = fault.Fatalf("the stream %s takes %q, and nothing with the prefix %q",
			s.Name, subjects, s.Prefix).Fixf("give the sink's own stream and prefix")
	}
	if info.Config.MaxMsgsPerSubject > 0 && !info.Config.DiscardNewPerSubject {
		bounds.Lossy = fault.Fatalf("the stream %s keeps only the newest messages of each subject, "+
			"so changes would be missed in silence", s.Name).
			Fixf("read a sink that keeps the history; if this one is meant to, remove its max_msgs_per_subject")
	}
	return bounds, nil
}

// Subjects narrows a subscription as far as subjects can, with none that overlap.
func (s *Stream) Subjects(filter message.Filter) []string {
	ops := slices.Compact(slices.Sorted(slices.Values(filter.Ops)))
	if len(ops) == 0 {
		ops = []event.Op{"*"}
	}
	var subjects []string
	for _, p := range subjectPatterns(filter.Namespaces) {
		for _, op := range ops {
			subjects = append(subjects, s.Prefix+"."+p.String()+"."+string(op))
		}
	}
	if s.markersApart || filter.UnnamedGaps {
		subjects = append(subjects, wire.Meta(s.Prefix, "*"))
	}
	if !natsconn.CanFilter(s.Conn.Core.ConnectedServerVersion(), subjects) {
		return []string{s.Prefix + ".>"}
	}
	return subjects
}

// subjectPatterns widens patterns to what subjects can say: a token is a name or *. NATS refuses filters that overlap,
// so if any two do, it returns the one pattern for everything.
func subjectPatterns(patterns []rules.Pattern) []rules.Pattern {
	everything := []rules.Pattern{{DB: "*", Collection: "*"}}
	if len(patterns) == 0 {
		return everything
	}
	token := func(g rules.Glob) rules.Glob {
		if !g.Literal() {
			return "*"
		}
		return rules.Glob(wire.SubjectToken(string(g)))
	}
	var widened []rules.Pattern
	for _, p := range patterns {
		wide := rules.Pattern{DB: token(p.DB), Collection: token(p.Collection)}
		if slices.ContainsFunc(widened, wide.Overlaps) {
			return everything
		}
		widened = append(widened, wide)
	}
	return widened
}

// Message reads one as it is stored.
func (s *Stream) Message(subject string, header nats.Header, body []byte) message.Message {
	m := message.Of(header.Get, body)
	m.Destination = subject
	if key := header.Get(wire.HeaderKey); key != "" {
		m.Key = []byte(key)
	}
	// The header cannot spell every name. The subject can, but the stream may have changed it.
	ns, _, ok := wire.ParseSubject(s.Prefix, subject)
	if ok && wire.NamespaceHeader(ns) == header.Get(wire.HeaderNamespace) {
		m.Namespace = ns
	}
	if m.Op == event.Leave {
		m.Left = s.fieldsIn(s.templates.For(m.Namespace), subject)
	}
	return m
}

// fieldsIn returns the text of each of a document's fields that a subject spells out, by its path.
func (s *Stream) fieldsIn(template wire.Template, subject string) map[string]string {
	paths := template.Paths()
	if paths == nil {
		return nil
	}
	fields := map[string]string{}
	for i, token := range wire.DocTokens(template.Parts(), s.Prefix, subject) {
		if text, err := url.PathUnescape(token); err == nil && !strings.HasPrefix(token, "_") {
			fields[paths[i]] = text
		}
	}
	return fields
}

// Get reads one message again, with its large body. It returns read.ErrOvertaken if the stream no longer has it,
// or read.ErrErased.
func (s *Stream) Get(ctx context.Context, sequence uint64) (message.Message, error) {
	stream, err := s.Open(ctx)
	if err != nil {
		return message.Message{}, err
	}
	lookup, cancel := context.WithTimeout(ctx, natsconn.BehindAPull)
	defer cancel()
	natsconn.AskOnlyLeader(stream)
	stored, err := stream.GetMsg(lookup, sequence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return message.Message{}, s.whyGone(ctx, sequence)
	}
	if err != nil {
		return message.Message{}, s.explainRead(err)
	}
	m := s.Message(stored.Subject, stored.Header, stored.Data)
	m.Sequence = sequence
	return m, s.Resolve(ctx, &m)
}

// whyGone tells limits, which remove messages from the stream's start, from a person, who removes them anywhere.
func (s *Stream) whyGone(ctx context.Context, sequence uint64) error {
	bounds, err := s.Bounds(ctx)
	if err != nil {
		return err
	}
	if bounds.Lossy == nil && bounds.First <= sequence && sequence <= bounds.Last {
		return read.ErrErased
	}
	return read.ErrOvertaken
}

// Resolve puts the large body in a stub's place. It fails only if trying again may help.
func (s *Stream) Resolve(ctx context.Context, m *message.Message) error {
	return m.Resolve(func(ref wire.Ref) ([]byte, error) {
		body, err := s.readLarge(ctx, ref)
		missing := errors.Is(err, jetstream.ErrBucketNotFound) || errors.Is(err, jetstream.ErrObjectNotFound)
		if missing || errors.Is(err, natsconn.ErrDamaged) {
			return nil, fmt.Errorf("%w: %w", message.ErrGone, err)
		}
		return body, s.Conn.Explain("read the bucket "+ref.Bucket, err)
	})
}

func (s *Stream) readLarge(ctx context.Context, ref wire.Ref) ([]byte, error) {
	lookup, cancel := context.WithTimeout(ctx, natsconn.BehindAPull)
	defer cancel()
	objects, err := s.Conn.JS.ObjectStore(lookup, ref.Bucket)
	if err != nil {
		return nil, err
	}
	info, err := s.Conn.FindObject(lookup, objects, ref.Bucket, ref.Name)
	if err != nil {
		return nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, info.Size))
	err = s.Conn.ReadObject(ctx, info, body)
	return body.Bytes(), err
}
