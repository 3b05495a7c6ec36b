package rules

import "tailrace/internal/event"

// Images is the modes of the documents after and before a change.
type Images struct {
	After, Before event.ImageMode
}

// cursorImages returns the modes that serve every collection. It never asks for
// "required", under which one missing image would block the stream for good.
func cursorImages(kinds []Collection) Images {
	cursor := Images{After: event.ImageOff, Before: event.ImageOff}
	for _, c := range kinds {
		if c.Redaction.KeysOnly && c.Where == "" && c.Match == "" {
			continue // nothing would see the documents
		}
		if c.Before != event.ImageOff {
			cursor.Before = event.ImageWhenAvailable
		}
		if c.After == event.ImageLookup && cursor.After == event.ImageOff {
			cursor.After = event.ImageLookup
		} else if c.After != event.ImageLookup && c.After != event.ImageOff {
			cursor.After = event.ImageWhenAvailable
		}
	}
	return cursor
}

// LooksUpItself reports whether the sidecar must look up the documents of c's
// updates, because the cursor is set to give exact images.
func (s *Set) LooksUpItself(c Collection) bool {
	return c.After == event.ImageLookup && s.Cursor.After != event.ImageLookup && (!c.Redaction.KeysOnly || c.Where != "")
}
