package checkpoint

import (
	"maps"
	"slices"

	"tailrace/internal/event"
)

// KeyFields is the form that the keys of a sharded collection's messages have had.
type KeyFields struct {
	// Names has every field that was in one of the keys. It is empty from a new shard key until the next message.
	Names []string `json:"names,omitempty"`
	// Since is the position of the last change to Names. It has no token.
	Since event.Position `json:"since"`
}

func (f KeyFields) equal(other KeyFields) bool {
	return f.Since == other.Since && slices.Equal(f.Names, other.Names)
}

// SetKeyFields stores the entries of some collections, and removes those that are nil.
func (r *Record) SetKeyFields(changed map[string]*KeyFields) {
	if len(changed) == 0 {
		return
	}
	all := map[string]KeyFields{}
	maps.Copy(all, r.KeyFields)
	for name, fields := range changed {
		if fields == nil {
			delete(all, name)
		} else {
			all[name] = *fields
		}
	}
	r.KeyFields = all
}
