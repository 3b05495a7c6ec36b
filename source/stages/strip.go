package stages

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/rules"
)

// An expression cannot recurse, and BSON nests only so deep. So MongoDB's share of redaction ends at these limits.
// Whatever lies beyond them is left untouched, for the sidecar to redact.
const (
	// MaxDepth is the number of names along a path.
	MaxDepth = 6
	// maxArrays is the number of arrays directly within each other.
	maxArrays = 3
)

// maxUnsets is how many of an object's fields are removed one by one. For more, all of its fields are filtered.
const maxUnsets = 6

func dropping(paths ...rules.Path) rules.Redaction {
	return rules.NewRedaction(paths, nil, nil, nil, false)
}

// serverShare returns the part of a redaction that an expression can do. One that followed a ** would have a copy of
// itself for each level, and would take every document apart. So MongoDB takes ** for no name in a drop, and leaves the
// sidecar a keep list that has one.
func serverShare(redaction rules.Redaction) rules.Redaction {
	redaction.Rules = slices.Clone(redaction.Rules)
	for i, rule := range redaction.Rules {
		redaction.Rules[i].Path = rule.Path.Shallowest()
	}
	redaction.Keeps = slices.DeleteFunc(slices.Clone(redaction.Keeps), func(keep []rules.Path) bool {
		return slices.ContainsFunc(keep, rules.Path.HasAnyDepth)
	})
	return redaction
}

// droppedPaths includes what the other rules imply.
func droppedPaths(redaction rules.Redaction) []rules.Path {
	if !removesFields(redaction) {
		return nil // the sidecar takes the implied rule too, so that mask and hash cost MongoDB nothing
	}
	return redaction.WithImplied().Paths(rules.Drop)
}

// removesFields reports whether a redaction has drop or keep. MongoDB cannot hash or mask.
func removesFields(redaction rules.Redaction) bool {
	return len(redaction.Paths(rules.Drop)) > 0 || len(redaction.Keeps) > 0
}

// strip returns an expression for the document in a variable, without what drop and keep remove. For example, with
// drop = ["items.cost"], {items: [{sku: 1, cost: 2}]} becomes {items: [{sku: 1}]}.
//
// The drops and each keep list take a pass of their own, so that what one must leave to the sidecar does not hold back
// another.
func strip(redaction rules.Redaction, document string) expr {
	passes := []rules.Redaction{dropping(droppedPaths(redaction)...)}
	for _, keep := range redaction.Keeps {
		passes = append(passes, rules.NewRedaction(nil, nil, nil, keep, false))
	}
	s := &stripper{}
	result := expr(document)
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

// stripper writes the expression for one document. In its methods, v is the variable or path of the value at hand,
// state is what the rules say of that value, and depth is the number of names that lead to it.
type stripper struct{ variables int }

// variable returns a new name, and the expression for its value.
func (s *stripper) variable() (name, value string) {
	s.variables++
	name = fmt.Sprintf("v%d", s.variables)
	return name, "$$" + name
}

// value strips a value of any type.
func (s *stripper) value(state *rules.State, v string, depth int) expr {
	switch {
	case state.Action == rules.Drop:
		return remove
	case state.Settled() || depth >= MaxDepth:
		return v
	case state.Partial && slices.ContainsFunc(state.Names(), rules.IsNumeric):
		// A keep names a position, which an expression cannot know. So an array is left to the sidecar.
		return s.byType(state, v, s.object(state, v, depth), v)
	case state.Position() != state: // a wildcard in a path stands for the array's positions
		name, element := s.variable()
		object := s.object(state, v, depth)
		array := mapOver(v, name, s.value(state.Position(), element, depth+1))
		return s.byType(state, v, object, array)
	case endsAtNextName(state):
		return s.unrolled(state, v, depth, maxArrays)
	}
	return s.wrapped(state, v, depth, maxArrays)
}

// byType chooses the expression for an object or for an array. Any other value stays, unless keep names only fields
// within it. It then becomes null, so that the sidecar knows that it was there, and nothing more.
func (*stripper) byType(state *rules.State, v string, object, array expr) expr {
	if state.Partial {
		return cond(isObject(v), object, cond(isArray(v), array, nil))
	}
	if same, ok := array.(string); ok && same == v {
		return cond(isObject(v), object, v)
	}
	return cond(isObject(v), object, cond(isArray(v), array, v))
}

// endsAtNextName reports whether no path goes deeper than this value's own fields.
func endsAtNextName(state *rules.State) bool {
	goesDeeper := func(name string) bool { return !state.Step([]byte(name)).Settled() }
	return state.Other().Settled() && !slices.ContainsFunc(state.Names(), goesDeeper)
}

// unrolled strips an object that may lie within some levels of arrays, by repeating the object's expression for each
// level. That runs fast, but it would grow too large for paths that go deeper.
func (s *stripper) unrolled(state *rules.State, v string, depth, arrays int) expr {
	array := expr(v)
	if arrays > 0 {
		name, element := s.variable()
		array = mapOver(v, name, s.unrolled(state, element, depth, arrays-1))
	}
	return s.byType(state, v, s.object(state, v, depth), array)
}

// wrapped does what unrolled does, more slowly, with one copy of the object's expression. It puts a value that is not
// an array in an array of one, strips the elements, and takes the value out again.
func (s *stripper) wrapped(state *rules.State, v string, depth, arrays int) expr {
	if arrays == 0 {
		return s.byType(state, v, s.object(state, v, depth), v)
	}
	name, element := s.variable()
	list, mapped := s.variable()
	elements := mapOver(cond(isArray(v), v, bson.A{v}), name, s.wrapped(state, element, depth, arrays-1))
	unwrapped := cond(isType(v, "missing"), remove, op("$first", mapped))
	return let(list, elements, cond(isArray(v), mapped, unwrapped))
}

// object strips a document. If it can, it touches only the fields that the rules name.
func (s *stripper) object(state *rules.State, v string, depth int) expr {
	var dropped []string
	for _, name := range state.Names() {
		if state.Step([]byte(name)).Action == rules.Drop {
			dropped = append(dropped, name)
		}
	}
	othersStay := state.Other().Settled() && state.Other().Action == rules.Pass
	// A name that starts with $ cannot be written in a field path.
	hasDollarName := slices.ContainsFunc(state.Names(), func(name string) bool { return name[0] == '$' })
	if !othersStay || hasDollarName || len(dropped) > maxUnsets {
		return s.everyField(state, v, depth)
	}

	result := expr(v)
	var changed bson.D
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

// everyField strips a document by looking at each of its fields in turn, as wildcards and keep need.
func (s *stripper) everyField(state *rules.State, v string, depth int) expr {
	name, pair := s.variable()
	key, value := pair+".k", pair+".v"
	var branches []branch
	for _, known := range state.Names() {
		stripped := s.value(state.Step([]byte(known)), value, depth+1)
		branches = append(branches, branch{sameText(key, literal(known)), stripped})
	}
	if state.Partial || state.Other().Action != rules.Drop {
		branches = append(branches, branch{leftToSidecar(state, key), value})
	}
	stripped := firstOf(branches, s.value(state.Other(), value, depth+1))
	return objectOf(mapOver(op("$objectToArray", v), name, bson.D{field("k", key), field("v", stripped)}))
}

// leftToSidecar is true for the field names that are left to the sidecar, because a path does not take them for exactly
// one name. "a.b" counts as two names, and "0" may be a position, which counts as none.
func leftToSidecar(state *rules.State, key string) expr {
	dotted := hasDot(key)
	if state.Other().Action == rules.Drop {
		leadsOn := []expr{let("first", op("$first", keyParts(key)), isNumber("$$first"))}
		for _, name := range state.Names() {
			leadsOn = append(leadsOn, startsWith(key, name+"."))
		}
		dotted = op("$and", dotted, op("$or", leadsOn...))
	}
	if !state.Partial {
		return dotted // what a wildcard removes below a number, the sidecar removes too
	}
	return op("$or", dotted, isNumber(key))
}
