package stages

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/rules"
)

// expr is an aggregation expression: whatever the driver can marshal.
type expr = any

const remove = "$$REMOVE"

func doc(key string, value expr) bson.D { return bson.D{{Key: key, Value: value}} }

func field(key string, value expr) bson.E { return bson.E{Key: key, Value: value} }

func op(name string, args ...expr) bson.D { return doc(name, bson.A(args)) }

func literal(value expr) bson.D { return doc("$literal", value) }

func cond(test, then, otherwise expr) bson.D { return op("$cond", test, then, otherwise) }

func let(name string, value, in expr) bson.D {
	return doc("$let", bson.D{field("vars", doc(name, value)), field("in", in)})
}

func mapOver(input expr, as string, in expr) bson.D {
	return doc("$map", bson.D{field("input", input), field("as", as), field("in", in)})
}

// reduce has the accumulator in $$value, and the element in $$this.
func reduce(input, initial, in expr) bson.D {
	return doc("$reduce", bson.D{field("input", input), field("initialValue", initial), field("in", in)})
}

func isType(value expr, name string) bson.D { return op("$eq", op("$type", value), name) }

func isObject(value expr) bson.D { return isType(value, "object") }

func isArray(value expr) bson.D { return op("$isArray", value) }

func regexMatch(input expr, pattern string) bson.D {
	return doc("$regexMatch", bson.D{field("input", input), field("regex", bson.Regex{Pattern: pattern})})
}

// sameText compares bytes. In a query, $eq alone follows the collection's collation.
func sameText(a, b expr) bson.D {
	return op("$and", op("$eq", a, b), op("$eq", op("$strLenBytes", a), op("$strLenBytes", b)), op("$eq", op("$indexOfBytes", a, b), 0))
}

// present keeps the {k, v} pairs that still have a value, as an object.
func present(pairs expr) bson.D {
	return op("$arrayToObject", doc("$filter", bson.D{field("input", pairs), field("cond", op("$ne", op("$type", "$$this.v"), "missing"))}))
}

// branch is one case of firstOf.
type branch struct{ test, then expr }

func firstOf(branches []branch, otherwise expr) expr {
	if len(branches) == 0 {
		return otherwise
	}
	cases := make([]bson.D, len(branches))
	for i, b := range branches {
		cases[i] = bson.D{field("case", b.test), field("then", b.then)}
	}
	return doc("$switch", bson.D{field("branches", cases), field("default", otherwise)})
}

// inNamespace is true for the events of the namespaces that fit p.
func inNamespace(p rules.Pattern) bson.D {
	var equalities, expressions []expr
	for i, g := range []rules.Glob{p.Collection, p.DB} {
		name := []string{"$ns.coll", "$ns.db"}[i]
		if g.Literal() {
			equalities = append(equalities, op("$eq", name, literal(g)))
		} else if g != "*" {
			expressions = append(expressions, regexMatch(name, g.Regexp()))
		}
	}
	return op("$and", slices.Concat([]expr{true}, equalities, expressions)...)
}

// bySetting evaluates to what the event's namespace has chosen.
func bySetting[T comparable](setting rules.Setting[T], of func(T) expr) expr {
	branches := make([]branch, len(setting.Choices))
	for i, choice := range setting.Choices {
		branches[i] = branch{inNamespace(choice.Pattern), of(choice.Value)}
	}
	return firstOf(branches, of(setting.Default))
}
