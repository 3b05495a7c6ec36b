package checkpoint

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// ForgetDocument takes a document's key out of the gaps, the skipped changes, the errors and the audit entries of
// its collection. isItsKey is given documentKeys in JSON.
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
	scrub := func(text string) string {
		if rest, key := cutKey(text); strings.Contains(text, " in "+ns.String()+" at ") && isItsKey(key) {
			return rest
		}
		return text
	}
	for i := range r.Audit {
		r.Audit[i].Detail = scrub(r.Audit[i].Detail)
	}
	r.Activity.State = scrub(r.Activity.State)
	r.Activity.Faults = maps.Clone(r.Activity.Faults)
	for sink, fault := range r.Activity.Faults {
		fault.Error = scrub(fault.Error)
		r.Activity.Faults[sink] = fault
	}
}

// cutKey takes the document's key out of a text that names a Poison.
func cutKey(text string) (rest, key string) {
	before, after, _ := strings.Cut(text, keyLabel)
	var parsed json.RawMessage
	if json.NewDecoder(strings.NewReader(after)).Decode(&parsed) != nil {
		return text, ""
	}
	return before + after[len(parsed):], string(parsed)
}

// End notes that a fault is over. It is still shown as the last error, so it must not keep the key of a document, which
// may be erased later.
func (f *Fault) End() {
	if f.Lasts {
		f.Error, _ = cutKey(f.Error)
	}
	f.Lasts = false
	f.NeedsPerson = false
}
