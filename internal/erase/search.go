package erase

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"tailrace/internal/docid"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/ops"
	"tailrace/internal/wire"
)

// Search is the work on one sink.
type Search struct {
	sink      Sink
	namespace event.Namespace
	client    ops.Client
	report    *Report
	// ourLarge and othersLarge have the large bodies that the stubs name. Equal documents can share one.
	ourLarge, othersLarge map[string]bool
	// unknown counts the messages that do not say which document they are about, and unreadable such large bodies.
	unknown, unreadable int
	// hashKeys has those that the collection's messages name, and "" if some name none.
	hashKeys map[string]bool
}

// matches reports whether a message is the document's.
func (s *Search) matches(m message.Message) bool {
	verdict := docid.Other
	// A header cannot spell every name.
	if m.Namespace == s.namespace || m.Namespace.String() == wire.NamespaceHeader(s.namespace) {
		m.Namespace = s.namespace
		verdict = s.sink.Matcher.Judge(m)
		s.hashKeys[m.HashKey] = s.hashKeys[m.HashKey] || m.ID != "" && !m.Op.WholeCollection() && !m.Op.Removes()
	}
	if verdict == docid.Unknown {
		s.unknown++
	}
	if name := m.LargeName(); name != "" && verdict == docid.Match {
		s.ourLarge[name] = true
	} else if name != "" {
		s.othersLarge[name] = true
	}
	return verdict == docid.Match
}

// bodiesNameTheirDocument reports whether a large body says by itself whose it is, and so is no other's too.
func (s *Search) bodiesNameTheirDocument() bool {
	return !s.sink.Matcher.Forms.For(s.namespace).Format.IsForeign()
}

// matchesLarge reports whether a large body is the document's. One can outlive its stub, so it may have to be read.
func (s *Search) matchesLarge(name string, read func() ([]byte, error)) (bool, error) {
	if s.ourLarge[name] || s.othersLarge[name] {
		return s.ourLarge[name], nil
	}
	body, err := read()
	if err != nil {
		return false, err
	}
	m, readable := message.OfLargeBody(body)
	if !readable && !s.bodiesNameTheirDocument() {
		s.unreadable++
	}
	return readable && s.matches(m), nil
}

// warnOfWhatStays says what may be the document's, and was not found to be.
func (s *Search) warnOfWhatStays() {
	name, matcher := s.sink.Name, s.sink.Matcher
	if s.unknown > 0 {
		s.report.Incomplete = true
		s.report.warn("On %s, %d messages do not say which document they are about. They stay.", name, s.unknown)
	}
	if s.unreadable > 0 {
		s.report.warn("On %s, %d large bodies have no stub here, and do not say whose they are. They stay.", name,
			s.unreadable)
	}
	if !matcher.HashesID(s.namespace) {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(s.hashKeys)) {
		switch {
		case key == "" && s.hashKeys[key]:
			s.report.warn("On %s, some messages name no hash key. They stay if they are from one that is gone.", name)
		case key != "" && !matcher.Keys.Has(key):
			s.report.Incomplete = true
			s.report.warn("On %s, some ids are hashed under the key %s, and may be this document's. "+
				"Add that old key itself to redaction.previous_keys. If it is gone, "+
				`--id '"HASH"' erases by the old hash, though this warning stays.`, name, key)
		}
	}
}

func (s *Search) add(f Finding) {
	if f.Count > 0 {
		f.Sink = s.sink.Name
		s.report.Findings = append(s.report.Findings, f)
	}
}

// awaitCheckpoint returns once the record has passed a sequence of the sink. Until then a restart needs that message to
// find its place, and without it would publish it, and others, again.
func (s *Search) awaitCheckpoint(ctx context.Context, sequence uint64) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	passed, err := s.client.AwaitSequence(ctx, s.sink.Name, sequence)
	if err == nil && !passed {
		err = errors.New("the checkpoint has not passed the document's last message; " +
			"let tailrace run publish to this sink for a moment, and erase again")
	}
	return err
}
