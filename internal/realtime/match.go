package realtime

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"tailrace/internal/message"
)

// missing stands for the value of a field that a document lacks.
type missing struct{}

// matches tests one condition as MongoDB would.
func (f filter) matches(document message.Document) bool {
	found := valuesAt(document, strings.Split(f.path, "."))
	switch f.operator {
	case "$exists":
		return slices.ContainsFunc(found, func(v message.Value) bool { return v != missing{} }) == f.values[0]
	case "$eq", "$in", "$ne", "$nin":
		isListed := func(v message.Value) bool {
			return slices.ContainsFunc(f.values, func(operand message.Value) bool { return equal(v, operand) })
		}
		return slices.ContainsFunc(found, isListed) == (f.operator == "$eq" || f.operator == "$in")
	}
	return slices.ContainsFunc(found, func(v message.Value) bool {
		order, comparable := compare(v, f.values[0])
		switch f.operator {
		case "$gt":
			return comparable && order > 0
		case "$gte":
			return comparable && order >= 0
		case "$lt":
			return comparable && order < 0
		}
		return comparable && order <= 0
	})
}

// valuesAt returns each value that MongoDB would test for a path.
//
// A path passes through the documents in an array, but not through an array within that. A number also names a
// position. An array at the end counts as each of its elements, and as itself.
func valuesAt(document message.Document, path []string) []message.Value {
	value, has := document[path[0]]
	array, isArray := value.([]message.Value)
	rest := path[1:]
	switch inner, isDocument := asDocument(value); {
	case has && len(rest) == 0:
		return append(slices.Clip(array), value)
	case isDocument:
		return valuesAt(inner, rest)
	case isArray:
		return valuesInArray(array, rest)
	}
	return []message.Value{missing{}}
}

func valuesInArray(array []message.Value, path []string) (found []message.Value) {
	for i, element := range array {
		inner, isDocument := asDocument(element)
		if isDocument {
			found = append(found, valuesAt(inner, path)...)
		}
		if path[0] != strconv.Itoa(i) {
			continue
		}
		switch nested, isArray := element.([]message.Value); {
		case len(path) == 1:
			found = append(found, element)
		case isDocument:
			found = append(found, valuesAt(inner, path[1:])...)
		case isArray:
			found = append(found, valuesInArray(nested, path[1:])...)
		}
	}
	return found
}

// asDocument reports false for a document that only stands for another type in Extended JSON, such as a timestamp.
func asDocument(value message.Value) (message.Document, bool) {
	document, isDocument := value.(message.Document)
	for _, name := range []string{"$timestamp", "$binary", "$regularExpression", "$minKey", "$maxKey", "$code"} {
		if _, isWrapper := document[name]; isWrapper {
			return nil, false
		}
	}
	return document, isDocument
}

func equal(a, b message.Value) bool {
	left, leftIsArray := a.([]message.Value)
	right, rightIsArray := b.([]message.Value)
	if leftIsArray && rightIsArray {
		return slices.EqualFunc(left, right, equal)
	}
	order, comparable := compare(a, b)
	return comparable && order == 0
}

// compare orders two plain values of one kind. A missing field is null, and NaN is comparable only to itself.
func compare(a, b message.Value) (order int, comparable bool) {
	switch left := a.(type) {
	case nil, missing:
		return 0, b == nil
	case string:
		right, same := b.(string)
		return strings.Compare(left, right), same
	case time.Time:
		right, same := b.(time.Time)
		return left.Compare(right), same
	case bool:
		right, same := b.(bool)
		return strings.Compare(strconv.FormatBool(left), strconv.FormatBool(right)), same
	case int64, float64:
		return compareNumbers(a, b)
	}
	return 0, false
}

func compareNumbers(a, b message.Value) (order int, comparable bool) {
	left, _ := exactly(a)
	right, isNumber := exactly(b)
	if left == nil || right == nil {
		return 0, isNumber && left == right
	}
	return left.Cmp(right), true
}

// exactly returns a number without rounding an integer to a float, or nil for NaN.
func exactly(value message.Value) (_ *big.Float, isNumber bool) {
	switch n := value.(type) {
	case int64:
		return new(big.Float).SetInt64(n), true
	case float64:
		if math.IsNaN(n) {
			return nil, true
		}
		return big.NewFloat(n), true
	}
	return nil, false
}

func isPlain(value message.Value) bool {
	_, plain := keyOf(value)
	return plain
}

// keyOf is equal for equal values. A string never equals a number.
func keyOf(value message.Value) (key string, plain bool) {
	switch v := value.(type) {
	case string:
		return strconv.Quote(v), true
	case float64:
		if v == math.Trunc(v) && v >= math.MinInt64 && v < 1<<63 {
			return keyOf(int64(v))
		}
		return fmt.Sprint(v), true
	case int64, bool, nil:
		return fmt.Sprint(v), true
	case time.Time:
		return fmt.Sprint("@", v.UnixMilli()), true
	}
	return "", false
}

// keysAt returns the keys of the plain values that a document has at a path.
func keysAt(document message.Document, path string) (keys []string) {
	for _, value := range valuesAt(document, strings.Split(path, ".")) {
		if key, plain := keyOf(value); plain {
			keys = append(keys, key)
		}
	}
	return keys
}
