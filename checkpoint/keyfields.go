package checkpoint

import (
	"maps"
	"slices"

	"tailrace/internal/event"
)

// KeyFields is the form that the keys of a collection's messages have had.
type KeyFields struct {
	// OfChanges has every field that was in the key of a change, and OfRows in that of a row.
	OfChanges []string `json:"ofChanges,omitempty"`
	OfRows    []string `json:"ofRows,omitempty"`
	// Since is the position at which the last field was added. It has no token.
	Since event.Position `json:"since"`
}

func (f KeyFields) equal(other KeyFields) bool {
	return f.Since == other.Since && slices.Equal(f.OfChanges, other.OfChanges) && slices.Equal(f.OfRows, other.OfRows)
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
