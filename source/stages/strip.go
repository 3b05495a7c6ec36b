package stages

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/rules"
)

// An expression cannot recurse, and BSON nests only so deep. So the server's
// share ends at these limits, and leaves whatever lies beyond them untouched
// for the sidecar. It never removes what the sidecar would keep.
const (
	// MaxDepth is the number of names along a path.
	MaxDepth = 6
	// maxArrays is the number of arrays directly within each other.
	maxArrays = 3
	// maxUnsets is how many fields are removed one by one. More are filtered.
	maxUnsets = 6
)

// strip returns the document, which is a variable, without what drop and keep hide.
// The drops and each keep list take a pass of their own, so that what one must
// leave to the sidecar does not hold back another.
func strip(redaction rules.Redaction, document string) expr {
	passes := []rules.Redaction{rules.NewRedaction(redaction.Paths(rules.Drop), nil, nil, nil, false)}
	for _, keep := range redaction.Keeps {
		passes = append(passes, rules.NewRedaction(nil, nil, nil, keep, false))
	}
	s, result := &stripper{}, expr(document)
	for i, pass := range slices.DeleteFunc(passes, rules.Redaction.Empty) {
		if i == 0 {
			result = s.object(pass.Start(), document, 0)
			continue
		}
		name, earlier := s.variable()
		result = let(name, result, s.object(pass.Start(), earlier, 0))
	}
	return result
}

type stripper struct{ variables int }

// variable returns a new name, and the expression for its value.
func (s *stripper) variable() (name, value string) {
	s.variables++
	name = fmt.Sprintf("v%d", s.variables)
	return name, "$$" + name
}

// value handles a value of any type, which v names.
func (s *stripper) value(state *rules.State, v string, depth int) expr {
	switch {
	case state.Action == rules.Drop:
		return remove
	case state.Settled() || depth >= MaxDepth:
		return v
	case state.Partial && slices.ContainsFunc(state.Names(), rules.IsNumeric):
		// The expression does not know an element's position.
		return s.byType(state, v, s.object(state, v, depth), v)
	case state.Position() != state: // a wildcard takes the position
		name, element := s.variable()
		return s.byType(state, v, s.object(state, v, depth), mapOver(v, name, s.value(state.Position(), element, depth+1)))
	case isLast(state):
		return s.unrolled(state, v, depth, maxArrays)
	}
	return s.wrapped(state, v, depth, maxArrays)
}

// byType gives a value that has no fields as null under keep. The sidecar then
// knows that it was there, and nothing more.
func (*stripper) byType(state *rules.State, v string, object, array expr) expr {
	if state.Partial {
		return cond(isObject(v), object, cond(isArray(v), array, nil))
	}
	if same, ok := array.(string); ok && same == v {
		return cond(isObject(v), object, v)
	}
	return cond(isObject(v), object, cond(isArray(v), array, v))
}

// isLast reports whether every path ends at the next name.
func isLast(state *rules.State) bool {
	return state.Other().Settled() && !slices.ContainsFunc(state.Names(), func(name string) bool { return !state.Step([]byte(name)).Settled() })
}

// unrolled is the fast way through arrays: it repeats the object's expression
// for each level.
func (s *stripper) unrolled(state *rules.State, v string, depth, arrays int) expr {
	array := expr(v)
	if arrays > 0 {
		name, element := s.variable()
		array = mapOver(v, name, s.unrolled(state, element, depth, arrays-1))
	}
	return s.byType(state, v, s.object(state, v, depth), array)
}

// wrapped is the small way: it treats any other value as an array of one.
func (s *stripper) wrapped(state *rules.State, v string, depth, arrays int) expr {
	if arrays == 0 {
		return s.byType(state, v, s.object(state, v, depth), v)
	}
	name, element := s.variable()
	list, mapped := s.variable()
	elements := mapOver(cond(isArray(v), v, bson.A{v}), name, s.wrapped(state, element, depth, arrays-1))
	return let(list, elements, cond(isArray(v), mapped, cond(isType(v, "missing"), remove, op("$first", mapped))))
}

// object handles a document, which v names.
func (s *stripper) object(state *rules.State, v string, depth int) expr {
	var dropped []string
	var changed bson.D
	other := state.Other()
	byName := other.Settled() && other.Action == rules.Pass && !slices.ContainsFunc(state.Names(), func(name string) bool { return name[0] == '$' })
	for _, name := range state.Names() {
		if state.Step([]byte(name)).Action == rules.Drop {
			dropped = append(dropped, name)
		}
	}
	if !byName || len(dropped) > maxUnsets {
		return s.everyField(state, v, depth)
	}
	result := expr(v)
	for _, name := range state.Names() {
		if slices.Contains(dropped, name) {
			result = unsetField(result, name)
		} else {
			changed = append(changed, field(name, s.value(state.Step([]byte(name)), v+"."+name, depth+1)))
		}
	}
	if changed == nil {
		return result
	}
	return op("$mergeObjects", result, changed)
}

// everyField looks at each field in turn, for wildcards and keep.
func (s *stripper) everyField(state *rules.State, v string, depth int) expr {
	name, pair := s.variable()
	key, value := pair+".k", pair+".v"
	var branches []branch
	for _, known := range state.Names() {
		branches = append(branches, branch{sameText(key, literal(known)), s.value(state.Step([]byte(known)), value, depth+1)})
	}
	if state.Partial || state.Other().Action != rules.Drop {
		branches = append(branches, branch{regexMatch(key, passesThrough(state)), value})
	}
	return present(mapOver(op("$objectToArray", v), name,
		bson.D{field("k", key), field("v", firstOf(branches, s.value(state.Other(), value, depth+1)))}))
}

// passesThrough matches the names that the sidecar must judge, because a path
// takes them for more or less than one name.
func passesThrough(state *rules.State) string {
	first := []string{`[^.]*`}
	if state.Other().Action == rules.Drop {
		first = []string{`[0-9]+`}
		for _, name := range state.Names() {
			first = append(first, regexp.QuoteMeta(name))
		}
	}
	dotted := `^(?:` + strings.Join(first, "|") + `)\.`
	if !state.Partial {
		return dotted // what a wildcard removes below a number, the sidecar removes too
	}
	return `^[0-9]+\z|` + dotted
}

func unsetField(input expr, name string) bson.D {
	return doc("$unsetField", bson.D{field("field", literal(name)), field("input", input)})
}
