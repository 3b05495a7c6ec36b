package rules

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"tailrace/internal/event"
)

// Glob is a database or collection name in which * stands for any run of
// characters, dots included.
type Glob string

// Literal reports whether g names one thing.
func (g Glob) Literal() bool { return !strings.Contains(string(g), "*") }

// Match reports whether name fits g.
func (g Glob) Match(name string) bool {
	parts := strings.Split(string(g), "*")
	if len(parts) == 1 {
		return name == parts[0]
	}
	rest, ok := strings.CutPrefix(name, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, part)
		}
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

// Regexp returns an expression that matches what g does, in Go and MongoDB.
func (g Glob) Regexp() string {
	return `^` + strings.ReplaceAll(regexp.QuoteMeta(string(g)), `\*`, `[\s\S]*`) + `\z`
}

// contains reports whether g matches all that h matches. Only a star of g can
// match a star of h, so it is enough to match h's own text.
func (g Glob) contains(h Glob) bool { return g.Match(string(h)) }

func (g Glob) overlaps(h Glob) bool {
	if g.Literal() || h.Literal() {
		return g.contains(h) || h.contains(g)
	}
	// Whatever lies between the first and last stars can be satisfied in turn.
	gHead, gTail := g.ends()
	hHead, hTail := h.ends()
	return (strings.HasPrefix(gHead, hHead) || strings.HasPrefix(hHead, gHead)) &&
		(strings.HasSuffix(gTail, hTail) || strings.HasSuffix(hTail, gTail))
}

func (g Glob) ends() (head, tail string) {
	parts := strings.Split(string(g), "*")
	return parts[0], parts[len(parts)-1]
}

// Pattern selects namespaces.
type Pattern struct {
	DB         Glob
	Collection Glob
}

// ParsePattern reads "database.collection". The first dot ends the database.
func ParsePattern(text string) (Pattern, error) {
	db, collection, _ := strings.Cut(text, ".")
	switch {
	case db == "" || collection == "":
		return Pattern{}, errors.New(`want "database.collection", such as "shop.orders" or "shop.*"`)
	case !utf8.ValidString(text):
		return Pattern{}, errors.New("the name is not valid UTF-8")
	case strings.TrimSpace(text) != text:
		return Pattern{}, errors.New("the name starts or ends with a space; if the collection's really does, write * in its place")
	case strings.ContainsAny(db, "/\\ \"$\x00"):
		return Pattern{}, errors.New(`a database name cannot contain a space or any of /\"$`)
	case strings.ContainsAny(collection, "$\x00"):
		return Pattern{}, errors.New("a collection name cannot contain $")
	}
	const maxDB, maxNamespace = 63, 255
	if len(db) > maxDB || len(text) > maxNamespace {
		return Pattern{}, fmt.Errorf("MongoDB allows %d bytes for a database name and %d for a namespace", maxDB, maxNamespace)
	}
	return Pattern{DB: Glob(db), Collection: Glob(collection)}, nil
}

// PatternOf undoes String. Unlike ParsePattern, it takes any name that MongoDB has.
func PatternOf(text string) Pattern {
	ns := event.ParseNamespace(text)
	return Pattern{DB: Glob(ns.DB), Collection: Glob(ns.Collection)}
}

// PatternsOf is PatternOf for a list.
func PatternsOf(texts []string) []Pattern {
	patterns := make([]Pattern, len(texts))
	for i, text := range texts {
		patterns[i] = PatternOf(text)
	}
	return patterns
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePattern(string(text))
	return err
}

func (p Pattern) String() string { return string(p.DB + "." + p.Collection) }

// Literal reports whether p names one collection.
func (p Pattern) Literal() bool { return p.DB.Literal() && p.Collection.Literal() }

// Lower returns p in lower case.
func (p Pattern) Lower() Pattern {
	return Pattern{Glob(strings.ToLower(string(p.DB))), Glob(strings.ToLower(string(p.Collection)))}
}

// Match reports whether ns fits p.
func (p Pattern) Match(ns event.Namespace) bool {
	return p.DB.Match(ns.DB) && p.Collection.Match(ns.Collection)
}

// Contains reports whether p matches every namespace that q matches.
func (p Pattern) Contains(q Pattern) bool {
	return p.DB.contains(q.DB) && p.Collection.contains(q.Collection)
}

// Overlaps reports whether some namespace fits both patterns.
func (p Pattern) Overlaps(q Pattern) bool {
	return p.DB.overlaps(q.DB) && p.Collection.overlaps(q.Collection)
}

// narrower reports whether p is more specific than q.
func (p Pattern) narrower(q Pattern) bool { return q.Contains(p) && !p.Contains(q) }

// bound returns a pattern that contains every namespace that fits both p and q.
func (p Pattern) bound(q Pattern) Pattern {
	if p.DB.contains(q.DB) {
		p.DB = q.DB
	}
	if p.Collection.contains(q.Collection) {
		p.Collection = q.Collection
	}
	return p
}

// witness returns a pattern that lies inside two overlapping ones.
func (p Pattern) witness(q Pattern) Pattern {
	return Pattern{p.DB.witness(q.DB), p.Collection.witness(q.Collection)}
}

func (g Glob) witness(h Glob) Glob {
	switch {
	case g.contains(h):
		return h
	case h.contains(g):
		return g
	}
	// Both have stars. Take the longer start and end, and all else in between.
	gHead, gTail := g.ends()
	hHead, hTail := h.ends()
	if len(gTail) > len(hTail) {
		hTail = gTail
	}
	return Glob(max(gHead, hHead)) + "*" + g + h + "*" + Glob(hTail)
}
