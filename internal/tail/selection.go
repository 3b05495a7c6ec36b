package tail

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"tailrace/internal/docid"
	"tailrace/internal/event"
	"tailrace/internal/message"
)

// Selection narrows the messages to those of one document, or from a time on. The zero value has all.
type Selection struct {
	Document *docid.Matcher
	// Since is compared with the time of the change.
	Since time.Time
	Log   *slog.Logger

	// found has the collections in which the document has had a message.
	found []event.Namespace

	warnOfUnknown, warnOfKey sync.Once
}

// ReadFrom returns a time by the broker's clock before which it has none of them, or zero.
func (s *Selection) ReadFrom() time.Time {
	const clockSkew = time.Minute
	if s.Since.Before(time.Unix(0, 0).Add(clockSkew)) {
		return time.Time{}
	}
	return s.Since.Add(-clockSkew)
}

// Has reports whether a message is selected. It warns once if it may be leaving out some of the document's.
func (s *Selection) Has(m message.Message) bool {
	if m.Time().Before(s.Since.Truncate(time.Second)) {
		return false
	}
	if s.Document == nil {
		return true
	}
	wasFound := slices.Contains(s.found, m.Namespace)
	if m.Op == event.Drop || m.Op == event.Rename {
		return wasFound // that is how its story ends
	}
	verdict := s.Document.Judge(m)
	if verdict == docid.Match && !wasFound {
		s.found = append(s.found, m.Namespace)
	}
	if verdict == docid.Unknown {
		s.warnOfUnknown.Do(func() {
			s.Log.Warn("some messages do not say which document they are about, and are left out")
		})
	}
	if verdict == docid.Other && m.HashKey != "" && !s.Document.Keys.Has(m.HashKey) {
		s.warnOfKey.Do(func() {
			s.Log.Warn("some messages have hashes under a key that is not configured here; "+
				`if their _id is hashed, give that hash as --id '"HASH"'`, "key", m.HashKey)
		})
	}
	return verdict == docid.Match
}
