package checkpoint

import (
	"encoding/json"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// ForgetDocument takes a document's key out of the gaps, the skipped changes and the audit entries of its collection.
// isItsKey is given documentKeys in JSON.
func (r *Record) ForgetDocument(ns event.Namespace, isItsKey func(key string) bool) {
	for i := range r.Gaps {
		gap := &r.Gaps[i]
		if (rules.Selection{Include: gap.Namespaces}).Has(ns) && slices.ContainsFunc(gap.Keys, isItsKey) {
			gap.Keys = slices.DeleteFunc(slices.Clone(gap.Keys), isItsKey)
			gap.MoreKeys = true
		}
	}
	for i := range r.Poisons {
		if p := &r.Poisons[i]; p.Namespace == ns.String() && isItsKey(p.Key) {
			p.Key = ""
		}
	}
	for i := range r.Audit {
		entry := &r.Audit[i]
		change, rest, _ := strings.Cut(entry.Detail, keyLabel)
		var key json.RawMessage
		_ = json.NewDecoder(strings.NewReader(rest)).Decode(&key) // most entries have none
		if strings.Contains(change, " in "+ns.String()+" at ") && isItsKey(string(key)) {
			entry.Detail = change + rest[len(key):]
		}
	}
}
