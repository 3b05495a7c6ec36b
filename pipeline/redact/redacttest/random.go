package redacttest

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Canary matches the strings in random documents, each of which is unique.
var Canary = regexp.MustCompile(`CANARY[0-9]{8}`)

// Random makes rules and documents from so few names that they often meet.
type Random struct {
	*rand.Rand
	// Odd adds bytes that are not UTF-8, which MongoDB stores and JSON cannot carry.
	Odd bool
	// Repeats adds fields of one name, which MongoDB stores but its query language does not support.
	Repeats  bool
	canaries int
}

// NewRandom returns a seeded source.
func NewRandom(seed uint64) *Random { return &Random{Rand: rand.New(rand.NewPCG(seed, 1))} }

func (r *Random) pick(options ...string) string { return options[r.IntN(len(options))] }

func (r *Random) oneOf(values ...any) any { return values[r.IntN(len(values))] }

func (r *Random) name() string { return r.pick("a", "b", "c") }

// oddName returns a name that MongoDB stores, and that an expression or a dotted key makes hard to handle.
func (r *Random) oddName() string {
	if r.Odd && r.IntN(3) == 0 {
		return r.pick("caf\xe9", "\x80", "1\xff", "a.\xe9", "\xc3")
	}
	return r.pick("0", "1", "a.b", "b.0", "c.a.b", "d", "01", "A", "", ".", "a.", ".a", "$a", "$sortKey", "a\n",
		"__safeContent__")
}

func (r *Random) paths(most int) []string {
	paths := make([]string, r.IntN(most+1))
	for i := range paths {
		segments := []string{r.name()}
		for range r.IntN(4) {
			segments = append(segments, r.pick("a", "a", "a", "b", "b", "b", "c", "c", "c", "*", "*", "0"))
		}
		if len(segments) > 1 && r.IntN(10) == 0 {
			segments[0] = "*"
		}
		if r.IntN(8) == 0 {
			segments = slices.Insert(segments, r.IntN(len(segments)), "**")
		}
		paths[i] = strings.Join(segments, ".")
	}
	return paths
}

// Rules returns one entry's rules.
func (r *Random) Rules() Rules {
	rules := Rules{Drop: r.paths(3), Mask: r.paths(1), Hash: r.paths(2)}
	if keep := r.paths(4); len(keep) > 0 && r.IntN(3) == 0 {
		rules.Keeps = [][]string{keep}
	}
	return rules
}

// With returns the rules of two entries together.
func (r Rules) With(other Rules) Rules {
	return Rules{
		Drop: slices.Concat(r.Drop, other.Drop), Mask: slices.Concat(r.Mask, other.Mask),
		Hash: slices.Concat(r.Hash, other.Hash), Keeps: slices.Concat(r.Keeps, other.Keeps),
	}
}

// Canary returns a string that Random has not returned before.
func (r *Random) Canary() string {
	r.canaries++
	return fmt.Sprintf("CANARY%08d", r.canaries)
}

// Document returns a document without an _id. Some of its names are odd.
func (r *Random) Document(depth int) bson.D {
	doc := bson.D{}
	for range 1 + r.IntN(4) {
		name := r.name()
		if r.IntN(5) == 0 {
			name = r.oddName()
		}
		repeats := slices.ContainsFunc(doc, func(e bson.E) bool { return e.Key == name })
		if !repeats || r.Repeats && r.IntN(6) == 0 {
			doc = append(doc, bson.E{Key: name, Value: r.Value(depth - 1)})
		}
	}
	return doc
}

// Value returns a document, an array or, most often, a canary.
func (r *Random) Value(depth int) any {
	switch kind := r.IntN(10); {
	case depth > 0 && kind < 4:
		return r.Document(depth)
	case depth > 0 && kind < 7:
		array := make(bson.A, r.IntN(4))
		for i := range array {
			array[i] = r.Value(depth - r.IntN(2))
		}
		return array
	case kind == 9 && r.Odd && r.IntN(2) == 0:
		return r.Canary() + r.pick("\xe9", "\x00", "\xed\xa0\x80")
	case kind == 9:
		return r.oneOf(
			nil, int32(7), 2.5, true, bson.D{}, bson.MinKey{}, bson.Symbol("s"), bson.Binary{Data: []byte{1}},
		)
	}
	return r.Canary()
}

// Key returns a dotted key such as an update names.
func (r *Random) Key() string {
	parts := []string{r.name()}
	for range r.IntN(4) {
		parts = append(parts, r.pick("a", "b", "c", "0", "1"))
	}
	return strings.Join(parts, ".")
}

// Description returns an updateDescription, some of whose keys have an entry in disambiguatedPaths.
func (r *Random) Description() bson.D {
	var paths bson.D
	key := func() string {
		if r.IntN(3) > 0 {
			return r.Key()
		}
		steps := bson.A{r.pick("a", "b", "c", "a.b", "0")}
		for range r.IntN(4) {
			steps = append(steps, r.oneOf("a", "b", "c", int32(0), "0", "1", r.oddName()))
		}
		texts := make([]string, len(steps))
		for i, step := range steps {
			texts[i] = fmt.Sprint(step)
		}
		paths = append(paths, bson.E{Key: strings.Join(texts, "."), Value: steps})
		return strings.Join(texts, ".")
	}
	truncated := bson.D{{Key: "field", Value: key()}, {Key: "newSize", Value: int32(1)}}
	description := bson.D{
		{Key: "updatedFields", Value: bson.D{{Key: key(), Value: r.Value(2)}, {Key: key(), Value: r.Value(2)}}},
		{Key: "removedFields", Value: bson.A{key()}},
		{Key: "truncatedArrays", Value: bson.A{truncated}},
	}
	return append(description, bson.E{Key: "disambiguatedPaths", Value: append(bson.D{}, paths...)})
}

// Existing returns the dotted key of something in doc, and its value.
func (r *Random) Existing(doc bson.D) (key string, value any) {
	value = doc
	for key == "" || r.IntN(4) > 0 {
		children, _ := value.(bson.D)
		array, _ := value.(bson.A)
		for i, element := range array {
			children = append(children, bson.E{Key: strconv.Itoa(i), Value: element})
		}
		cannotUpdate := func(e bson.E) bool { return e.Key == "_id" || strings.Contains(e.Key, ".") }
		children = slices.DeleteFunc(slices.Clone(children), cannotUpdate)
		if len(children) == 0 {
			break
		}
		child := children[r.IntN(len(children))]
		key = strings.TrimPrefix(key+"."+child.Key, ".")
		value = child.Value
	}
	if key == "" {
		return r.name(), nil
	}
	return key, value
}

// Update returns an update for doc, of any kind. MongoDB refuses some.
func (r *Random) Update(doc bson.D) any {
	key, value := r.Existing(doc)
	one := func(operator, key string, value any) bson.D {
		return bson.D{{Key: operator, Value: bson.D{{Key: key, Value: value}}}}
	}
	if array, ok := value.(bson.A); ok && r.IntN(4) > 0 {
		shortened := bson.D{{Key: "$slice", Value: bson.A{"$" + key, max(len(array)-1, 0)}}}
		return r.oneOf(
			one("$push", key, r.Value(2)),
			one("$push", key, bson.D{{Key: "$each", Value: bson.A{r.Value(1)}}, {Key: "$position", Value: 0}}),
			one("$pop", key, -1),
			one("$set", key+".$[]", r.Value(1)),
			bson.A{one("$set", key, shortened)},
		)
	}
	return r.oneOf(
		one("$set", key, r.Value(2)),
		one("$set", key+"."+r.Key(), r.Value(1)),
		bson.D{{Key: "$set", Value: bson.D{
			{Key: r.Key(), Value: r.Value(2)},
			{Key: r.Key(), Value: r.Value(1)},
		}}},
		one("$unset", key, 1),
		bson.A{one("$set", key, literal(r.Value(2)))},
		bson.A{bson.D{{Key: "$replaceWith", Value: bson.D{{Key: "$setField", Value: bson.D{
			{Key: "field", Value: literal(r.pick("a.b", r.oddName()))},
			{Key: "input", Value: "$$ROOT"},
			{Key: "value", Value: literal(r.Value(1))},
		}}}}}},
		one("$set", key+"."+r.oddName(), r.Value(1)),
	)
}

func literal(value any) bson.D { return bson.D{{Key: "$literal", Value: value}} }
