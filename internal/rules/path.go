package rules

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Path names fields of a document: names with dots between them, of which any
// may be * for one name, or ** for any number. Between two names it passes through
// any number of array positions and numeric keys.
type Path string

// Wildcard is the segment that stands for any one name or array position.
const Wildcard = "*"

// AnyDepth is the segment that stands for any number of names and array positions, none included. It is never the last.
const AnyDepth = "**"

// IDPath is the document's identity.
const IDPath Path = "_id"

// eventFields are what someone who thinks of the event, and not of the
// document, would start a path with.
var eventFields = []string{"fullDocument", "fullDocumentBeforeChange", "updateDescription", "documentKey"}

// ParsePath refuses whatever looks like a path but would match nothing.
func ParsePath(text string) (Path, error) {
	const maxSegments = 100 // MongoDB's own limit on nesting
	segments := strings.Split(text, ".")
	switch {
	case !utf8.ValidString(text) || strings.ContainsFunc(text, invisible):
		return "", errors.New("the path has an invisible character or is not valid UTF-8")
	case len(segments) > maxSegments:
		return "", fmt.Errorf("a path has at most %d names", maxSegments)
	case len(segments) > 1 && slices.Contains(eventFields, segments[0]):
		return "", fmt.Errorf("a path starts inside the document, so leave %s out", segments[0]+".")
	}
	for _, segment := range segments {
		if err := checkSegment(segment); err != nil {
			return "", err
		}
	}
	return withPlainDepths(segments)
}

// withPlainDepths leaves out each ** that adds nothing. A path covers all that is below it anyway.
func withPlainDepths(segments []string) (Path, error) {
	const mostDepths = 2 // more would make Regexp too slow for MongoDB
	segments = slices.CompactFunc(segments, func(a, b string) bool { return a == AnyDepth && b == AnyDepth })
	path := strings.TrimSuffix(strings.Join(segments, "."), "."+AnyDepth)
	switch {
	case path == AnyDepth:
		return "", errors.New(`** needs a name after it, as in "**.password"`)
	case strings.Count(path, AnyDepth) > mostDepths:
		return "", fmt.Errorf("a path has ** at most %d times", mostDepths)
	}
	return Path(path), nil
}

// HasAnyDepth reports whether the path has a **.
func (p Path) HasAnyDepth() bool { return strings.Contains(string(p), AnyDepth) }

// Shallowest returns the path with no name in place of each **.
func (p Path) Shallowest() Path { return Path(strings.ReplaceAll(string(p), AnyDepth+".", "")) }

func invisible(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Cf, r) }

func checkSegment(segment string) error {
	switch {
	case segment == "":
		return errors.New(`want names with one dot between them, such as "customer.ssn"`)
	case strings.TrimSpace(segment) != segment:
		return errors.New("a name starts or ends with a space")
	case segment != Wildcard && segment != AnyDepth && strings.Contains(segment, Wildcard):
		return errors.New("* stands for one whole name, and ** for any number of them; neither can be part of a name")
	case strings.ContainsAny(segment, "[]") || segment == "$":
		return errors.New(`a path passes through arrays by itself, so write "cards.number" with no brackets or $`)
	case strings.Contains(segment, ","):
		return errors.New("a path has no commas; give each its own quotes in the list")
	case segment[0] == '$' && !slices.Contains([]string{"$id", "$ref", "$db"}, segment):
		return errors.New("a name cannot start with $, except for $id, $ref and $db")
	}
	return nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePath(string(text))
	return err
}

// Segments returns the names.
func (p Path) Segments() []string { return strings.Split(string(p), ".") }

// Regexp matches the dotted keys at or below the path, in Go and MongoDB.
func (p Path) Regexp() string {
	const anyPositions = `(?:[0-9]+\.)*`
	var expression strings.Builder
	before := anyPositions
	for _, segment := range p.Segments() {
		name := regexp.QuoteMeta(segment)
		switch segment {
		case AnyDepth:
			before = strings.TrimSuffix(before, anyPositions) + `(?:[^.]*\.)*`
			continue
		case Wildcard:
			name = `[^.]*`
		}
		expression.WriteString(before + name)
		before = `\.` + anyPositions
	}
	return `^` + expression.String() + `(?:\.|\z)`
}

// covers reports whether every field at or below q is at or below p. In doubt it says no.
func (p Path) covers(q Path) bool { return startsLike(p.Segments(), q.Segments()) }

func startsLike(outer, inner []string) bool {
	switch {
	case len(outer) == 0 || len(inner) == 0:
		return len(outer) == 0
	case outer[0] == AnyDepth:
		return startsLike(outer[1:], inner) || startsLike(outer, inner[1:])
	}
	fits := outer[0] == inner[0] || outer[0] == Wildcard && inner[0] != AnyDepth
	return fits && startsLike(outer[1:], inner[1:])
}

// meets reports whether one path may lie at or below the other.
func (p Path) meets(q Path) bool {
	named := func(p Path) []string { return slices.DeleteFunc(p.Segments(), IsNumeric[string]) }
	ps, qs := named(p), named(q)
	for i := range min(len(ps), len(qs)) {
		if strings.HasPrefix(ps[i], Wildcard) || strings.HasPrefix(qs[i], Wildcard) {
			return true // it may stand for a position, which shifts the rest
		}
		if ps[i] != qs[i] {
			return false
		}
	}
	return true
}

// IsNumeric reports whether a name could be an array position.
func IsNumeric[Text string | []byte](name Text) bool {
	for i := range len(name) {
		if name[i] < '0' || name[i] > '9' {
			return false
		}
	}
	return len(name) > 0
}

// IsInID reports whether a dotted path is in the _id, which every change has and none can alter.
func IsInID(path string) bool { return path == "_id" || strings.HasPrefix(path, "_id.") }
