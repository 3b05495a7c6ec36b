package rules

import (
	"fmt"
	"slices"

	"tailrace/internal/event"
)

// Temporary matches the collections that MongoDB fills and then renames, for a
// rename across databases. They hold copies that no entry's rules would cover.
var Temporary = Pattern{"*", "tmp*.renameCollection"}

// reserved returns the namespaces that are never watched.
func reserved(checkpointDB string) []Pattern {
	return []Pattern{
		{"admin", "*"}, {"config", "*"}, {"local", "*"}, {Glob(checkpointDB), "*"}, {"*", "system.*"},
		Temporary, {"*", "tmp*.convertToCapped.*"}, {"*", "tmp.agg_out.*"},
		// Queryable Encryption keeps its own state in these, and renames and drops them as it compacts.
		{"*", "enxcol_.*"},
	}
}

// unwatchable finds the watched patterns that are excluded as a whole.
func (s *Set) unwatchable(checkpointDB string) []error {
	var errs []error
	for _, p := range s.Watch {
		// Exclude has the reserved patterns first, and then the user's.
		at := slices.IndexFunc(s.Exclude, func(excluded Pattern) bool { return excluded.Contains(p) })
		switch {
		case at >= len(reserved(checkpointDB)):
			errs = append(errs, fmt.Errorf("%q would publish nothing, because source.exclude has %q", p, s.Exclude[at]))
		case at >= 0:
			errs = append(errs, fmt.Errorf(
				"%q cannot be watched: admin, config, local, %s, system.* and enxcol_.* never are", p, checkpointDB))
		}
	}
	return errs
}

// conflicts finds keys that are valid alone, and would together lose events in silence.
func (s *Set) conflicts() []error {
	var errs []error
	for _, c := range s.Kinds {
		if c.Where != "" && c.After == event.ImageOff {
			errs = append(errs, fmt.Errorf(
				`%q has where, which needs the document of each update; its full_document cannot be "off"`,
				c.Namespace))
		}
		for _, condition := range c.Where.Conditions() {
			if c.Ignored.Meets(condition.Path) {
				errs = append(errs, fmt.Errorf(
					"%q ignores updates to %q, so its where would miss documents that enter or leave",
					c.Namespace, condition.Path))
			}
		}
		lookedUpLate := c.After == event.ImageLookup && s.Cursor.After != event.ImageLookup
		if lookedUpLate && c.Match.Mentions("fullDocument") {
			errs = append(errs, fmt.Errorf(
				"%q has a match on fullDocument, but as other collections take exact images, "+
					"its documents are looked up after the match; "+
					`use where, give it full_document = "whenAvailable", or run it in another pipeline`,
				c.Namespace))
		}
	}
	return errs
}
