package redact

import (
	"errors"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
)

// Change replaces a change's fields with ones that are good until buffer is next used. If that fails, the change is
// left without any.
func (r *Redactor) Change(change *event.Change, buffer *rawbson.Scratch) *fault.FatalError {
	var err error
	if change.Origin != nil {
		// A leave is published although its documents cannot be redacted. It is then not known where it goes.
		change.Origin, _ = r.Event(nil, change.Origin)
	}
	change.Fields, err = r.Event(buffer.WithRoom(len(change.Fields)), change.Fields)
	if err != nil {
		return Unredactable(err)
	}
	buffer.Keep(change.Fields)
	return nil
}

// Unredactable explains an error of Event.
func Unredactable(err error) *fault.FatalError {
	poison := &fault.FatalError{Cause: "it cannot be redacted, and is not published: " + err.Error()}
	switch {
	case errors.Is(err, ErrKeyExposed):
		poison.Fix = "set redaction.key, which seals positions, or let the rules keep _id and the shard key"
	case errors.Is(err, ErrIdentityLost):
		poison.Fix = "hash that path, or name its first field in place of *"
	default:
		poison.Fix = "upgrade Tailrace to a version that knows this MongoDB"
	}
	return poison
}
