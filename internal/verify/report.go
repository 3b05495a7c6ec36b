package verify

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tailrace/internal/logging"
)

// Report is how a broker's messages compare with a collection.
type Report struct {
	Collection string `json:"collection"`
	Sink       string `json:"sink"`
	Documents  int    `json:"documents"`
	// Missing documents are only in the collection, and Extra ones only in the broker.
	Missing int `json:"missing"`
	Stale   int `json:"stale"`
	Extra   int `json:"extra"`
	// InFlight counts those that changed during the comparison.
	InFlight int `json:"inFlight"`
	// Notes say why Unjudged documents could not be judged.
	Unjudged int       `json:"unjudged"`
	Notes    []string  `json:"notes"`
	Examples []Example `json:"examples"`
	// Repaired counts the documents for which the leader has published something.
	Repaired int `json:"repaired"`

	deltas int
	wrong  []wrong
	// unnamed says that only a whole snapshot can repair some document.
	unnamed bool
}

// Example is one document that is wrong, by its redacted key.
type Example struct {
	Finding string          `json:"finding"`
	Key     json.RawMessage `json:"key"`
}

type wrong struct {
	document
	finding finding
}

func (r *Report) add(found finding, d document) {
	const examples = 20
	*[...]*int{missing: &r.Missing, stale: &r.Stale, extra: &r.Extra}[found]++
	if d.key == nil {
		r.unnamed = r.unnamed || found != extra
		return
	}
	if r.wrong = append(r.wrong, wrong{d, found}); len(r.Examples) < examples {
		r.Examples = append(r.Examples, Example{[...]string{missing: "missing", stale: "stale", extra: "extra"}[found], d.key})
	}
}

func (r *Report) unable(documents int, why string) {
	r.Unjudged, r.Notes = r.Unjudged+documents, append(r.Notes, fmt.Sprintf("%d documents %s", documents, why))
}

func (r *Report) conclude() {
	if r.deltas > 0 {
		r.unable(r.deltas, `exist in both, but their last message has no whole document; full_document other than "off" gives one`)
	}
	slices.Sort(r.Notes)
	slices.SortFunc(r.Examples, func(a, b Example) int { return strings.Compare(a.Finding+string(a.Key), b.Finding+string(b.Key)) })
}

// Wrong counts the documents that differ.
func (r *Report) Wrong() int { return r.Missing + r.Stale + r.Extra }

// Text is the report for a person.
func (r *Report) Text() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s in %s: %d documents; %d missing, %d stale, %d extra; %d changed meanwhile\n",
		r.Collection, r.Sink, r.Documents, r.Missing, r.Stale, r.Extra, r.InFlight)
	for _, example := range r.Examples {
		fmt.Fprintf(&out, "  %-7s %s\n", example.Finding, logging.Printable(string(example.Key)))
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&out, "Unable to judge:", note)
	}
	switch {
	case r.Repaired > 0:
		fmt.Fprintf(&out, "Repaired %d of %d.\n", r.Repaired, r.Wrong())
	case r.Wrong() > 0:
		out.WriteString("The broker does not agree with the database. --repair has the leader publish what is needed.\n")
	case len(r.Notes) == 0:
		out.WriteString("The broker agrees with the database.\n")
	}
	return out.String()
}
