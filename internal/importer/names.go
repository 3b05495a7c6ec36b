package importer

import (
	"regexp/syntax"
	"slices"
	"strings"

	"tailrace/internal/rules"
)

// maxGlobs bounds what one expression is multiplied out to.
const maxGlobs = 200

// globsOf returns the texts, with * for any characters, that a regular expression matches in full. It returns nil if
// there is no short list of those.
func globsOf(expression string) []string {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil
	}
	return expand(parsed)
}

func expand(re *syntax.Regexp) (globs []string) {
	isAny := func(re *syntax.Regexp) bool { return re.Op == syntax.OpAnyChar || re.Op == syntax.OpAnyCharNotNL }
	switch {
	case re.Op == syntax.OpEmptyMatch, re.Op == syntax.OpBeginText, re.Op == syntax.OpEndText:
		return []string{""}
	case re.Op == syntax.OpLiteral && re.Flags&syntax.FoldCase == 0 && !slices.Contains(re.Rune, '*'):
		return []string{string(re.Rune)}
	case isAny(re):
		return []string{anyOne}
	case re.Op == syntax.OpStar && isAny(re.Sub[0]):
		return []string{"*"}
	case re.Op == syntax.OpPlus && isAny(re.Sub[0]):
		return []string{atLeastOne}
	case re.Op == syntax.OpCapture:
		return expand(re.Sub[0])
	case re.Op == syntax.OpQuest:
		return expand(
			&syntax.Regexp{Op: syntax.OpAlternate, Sub: []*syntax.Regexp{{Op: syntax.OpEmptyMatch}, re.Sub[0]}},
		)
	case re.Op == syntax.OpCharClass:
		return expandClass(re.Rune)
	case re.Op == syntax.OpConcat:
		globs = []string{""}
	case re.Op != syntax.OpAlternate:
		return nil
	}
	for _, sub := range re.Sub {
		inner := expand(sub)
		if re.Op == syntax.OpAlternate {
			globs = append(globs, inner...)
		} else {
			globs = product(globs, inner)
		}
		if inner == nil || len(globs) > maxGlobs {
			return nil
		}
	}
	return globs
}

// atLeastOne stands for .+ until it is known to be a whole name, which cannot be empty anyway.
const atLeastOne = "\x00"

// anyOne stands for a dot that is not escaped. People seldom escape the one after the database, but any other also
// matches names that no pattern does.
const anyOne = "\x01"

func expandClass(ranges []rune) (globs []string) {
	const most = 10
	for i := 0; i < len(ranges); i += 2 {
		for r := ranges[i]; r <= ranges[i+1]; r++ {
			globs = append(globs, string(r))
			if len(globs) > most || r == '*' {
				return nil
			}
		}
	}
	return globs
}

func product(heads, tails []string) (all []string) {
	for _, head := range heads {
		for _, tail := range tails {
			all = append(all, head+tail)
		}
	}
	return all
}

// patternsOf returns the patterns for a glob over "database.collection". A database's name has no dot, so the one
// between the two is the glob's first, or lies within a * before that.
func patternsOf(glob string) (patterns []rules.Pattern) {
	add := func(db, collection string) {
		whole := func(name string) string {
			if name == atLeastOne {
				return "*"
			}
			return name
		}
		patterns = append(patterns, rules.Pattern{DB: rules.Glob(whole(db)), Collection: rules.Glob(whole(collection))})
	}
	db, collection, hasDot := strings.Cut(glob, ".")
	if hasDot {
		add(db, collection)
	}
	for i, c := range db {
		if c == '*' {
			add(glob[:i+1], glob[i:])
		} else if string(c) == atLeastOne {
			add(glob[:i]+"*", "*"+glob[i+1:])
		}
	}
	return patterns
}

// selection takes an option that lists namespaces, or only databases. It returns nil if the option is not set.
func (c *conversion) selection(regular, ofDatabases bool, names ...string) (patterns []rules.Pattern) {
	for _, item := range list(c.take(names...)) {
		globs := []string{item}
		if regular {
			globs = globsOf(item)
		}
		var found []rules.Pattern
		for _, glob := range globs {
			if !ofDatabases && !strings.Contains(glob[:max(strings.Index(glob, anyOne), 0)], ".") {
				glob = strings.Replace(glob, anyOne, ".", 1)
			}
			if ofDatabases {
				found = append(found, patternsOf(glob + ".*")[0])
			} else {
				found = append(found, patternsOf(glob)...)
			}
		}
		isInvalid := func(p rules.Pattern) bool {
			_, err := rules.ParsePattern(p.String())
			return err != nil || strings.ContainsAny(p.String(), atLeastOne+anyOne)
		}
		if found == nil || slices.ContainsFunc(found, isInvalid) {
			c.refuse(names[0], "%q is no list of names with * for any characters; write the names out, "+
				"and escape a dot within one", item)
			continue
		}
		patterns = append(patterns, found...)
	}
	return withoutContained(patterns)
}

func withoutContained(patterns []rules.Pattern) (kept []rules.Pattern) {
	for _, p := range patterns {
		if !slices.ContainsFunc(kept, func(k rules.Pattern) bool { return k.Contains(p) }) {
			kept = append(slices.DeleteFunc(kept, p.Contains), p)
		}
	}
	return kept
}

var everything = []rules.Pattern{{DB: "*", Collection: "*"}}

// within returns what some patterns have of others, or all of them if there are no others.
func (c *conversion) within(patterns, others []rules.Pattern, option string) (both []rules.Pattern) {
	if others == nil {
		return patterns
	}
	narrower := func(a, b rules.Glob) (rules.Glob, bool) {
		if a.Match(string(b)) {
			return b, true
		}
		return a, b.Match(string(a))
	}
	for _, p := range patterns {
		for _, other := range others {
			db, dbIsExact := narrower(p.DB, other.DB)
			collection, collectionIsExact := narrower(p.Collection, other.Collection)
			if dbIsExact && collectionIsExact {
				both = append(both, rules.Pattern{DB: db, Collection: collection})
			} else if p.Overlaps(other) {
				c.refuse(option, "what %s and %s have in common is no pattern; write the names out", p, other)
			}
		}
	}
	return withoutContained(both)
}

// watch adds an entry like another for each pattern.
func (c *conversion) watch(patterns []rules.Pattern, like collection) {
	if patterns == nil {
		c.refuse("the lists of databases and collections", "together they select nothing")
	}
	for _, p := range patterns {
		like.Name = literally(p.String())
		c.out.Collections = append(c.out.Collections, like)
	}
}
