package rules

import (
	"slices"

	"tailrace/internal/event"
)

// OpSet is the operations that a collection publishes. Drops and renames are
// always among them.
type OpSet uint8

var allOps = append(event.DocumentOps(), event.Drop, event.Rename)

// NewOpSet returns the set of ops, with drop and rename.
func NewOpSet(ops []event.Op) OpSet {
	var s OpSet
	for i, op := range allOps {
		if op == event.Drop || op == event.Rename || slices.Contains(ops, op) {
			s |= 1 << i
		}
	}
	return s
}

// Has reports whether op is in the set.
func (s OpSet) Has(op event.Op) bool {
	i := slices.Index(allOps, op)
	return i >= 0 && s&(1<<i) != 0
}

// List returns the members.
func (s OpSet) List() []event.Op {
	return slices.DeleteFunc(slices.Clone(allOps), func(op event.Op) bool { return !s.Has(op) })
}
