package rules

import "tailrace/internal/event"

// Images is the modes of the documents after and before a change.
type Images struct {
	After, Before event.ImageMode
}

// cursorImages returns the modes that serve every collection. It never asks for "required", under which one missing
// image would block the stream for good.
//
// It asks for MongoDB's lookups only if a match tests their result. MongoDB makes them one by one, at several times
// the cost of the sidecar's batches, and by a shard key that the update itself may have changed.
func cursorImages(kinds []Collection) Images {
	cursor := Images{After: event.ImageOff, Before: event.ImageOff}
	for _, c := range kinds {
		if c.ignoresDocuments() {
			continue
		}
		if c.Before != event.ImageOff {
			cursor.Before = event.ImageWhenAvailable
		}
		switch {
		case c.After != event.ImageLookup && c.After != event.ImageOff:
			cursor.After = event.ImageWhenAvailable
		case cursor.After == event.ImageOff && c.MatchTestsLookup():
			cursor.After = event.ImageLookup
		}
	}
	return cursor
}

// MatchTestsLookup reports whether c's match needs the looked-up document of an update.
func (c Collection) MatchTestsLookup() bool {
	return c.After == event.ImageLookup && c.Match != "" && c.Match.Mentions("fullDocument")
}

// LooksUpItself reports whether the sidecar looks up the documents of c's updates, as the cursor does not.
func (s *Set) LooksUpItself(c Collection) bool {
	needsDocument := !c.Redaction.KeysOnly || c.Where != ""
	return needsDocument && c.After == event.ImageLookup && s.Cursor.After != event.ImageLookup
}

// ImageNeed says how much c depends on MongoDB keeping pre- and post-images: not
// at all (off), when they are available, or as a requirement.
func (c Collection) ImageNeed() event.ImageMode {
	switch {
	case c.ignoresDocuments():
		return event.ImageOff
	case c.After == event.ImageRequired || c.Before == event.ImageRequired:
		return event.ImageRequired
	case c.After == event.ImageWhenAvailable || c.Before == event.ImageWhenAvailable:
		return event.ImageWhenAvailable
	}
	return event.ImageOff
}

// ignoresDocuments reports whether no consumer and no filter would see the documents.
func (c Collection) ignoresDocuments() bool {
	return c.Redaction.KeysOnly && c.Where == "" && c.Match == ""
}

// HasExactImages reports whether c's events have the document as it was just before the change, and just after.
func (c Collection) HasExactImages() bool {
	return c.Before != event.ImageOff && c.After != event.ImageOff && c.After != event.ImageLookup
}
