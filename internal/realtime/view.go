package realtime

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"tailrace/consumer"
	"tailrace/internal/event"
)

// condition says that a path has one of some values, or an array with one of them.
type condition struct {
	path string
	// keys are sorted.
	keys []string
}

func (c condition) accepts(key string) bool {
	_, found := slices.BinarySearch(c.keys, key)
	return found
}

// allowedKeys is a grant or a filter: for each path, the keys of the values that it may have.
type allowedKeys map[string][]string

// view is the documents of one collection that a stream is told about.
type view struct {
	stream *stream
	ns     event.Namespace
	// conditions must all hold, and are sorted by path.
	conditions []condition
}

// maxKeys bounds the combinations of values in one view.
const maxKeys = 1000

// keyOf is equal for equal values. A string never equals a number.
func keyOf(value consumer.Value) (key string, comparable bool) {
	switch v := value.(type) {
	case string:
		return strconv.Quote(v), true
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < 1<<63 {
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

// keysAt returns the keys of the values at a path, and of the elements of arrays there.
func keysAt(document consumer.Document, path string) (keys []string) {
	for _, value := range consumer.At(document, path) {
		elements, isArray := value.([]consumer.Value)
		if !isArray {
			elements = []consumer.Value{value}
		}
		for _, element := range elements {
			if key, ok := keyOf(element); ok {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// parseConditions reads {"path": value or [values]}.
func parseConditions(value consumer.Value) (allowedKeys, error) {
	document, ok := value.(consumer.Document)
	if !ok {
		return nil, errors.New(`want an object such as {"status": "open"}`)
	}
	conditions := allowedKeys{}
	for path, allowed := range document {
		values, isList := allowed.([]consumer.Value)
		if !isList {
			values = []consumer.Value{allowed}
		}
		conditions[path] = []string{}
		for _, value := range values {
			key, ok := keyOf(value)
			if !ok || path == "" || path[0] == '$' {
				return nil, fmt.Errorf("%q: want a path with a plain value or a list of them; there are no operators",
					path)
			}
			conditions[path] = append(conditions[path], key)
		}
	}
	return conditions, nil
}

var errOutsideGrant = errors.New("the filter asks for values that the token does not allow")

// newView joins what a token allows with what its holder asks for.
func newView(ns event.Namespace, grant, filter allowedKeys) (*view, error) {
	const maxPaths = 8
	all := maps.Clone(grant)
	for path, keys := range filter {
		if allowed, limited := grant[path]; limited {
			forbidden := func(key string) bool { return !slices.Contains(allowed, key) }
			keys = slices.DeleteFunc(slices.Clone(keys), forbidden)
		}
		all[path] = keys
	}
	v := &view{ns: ns}
	combinations := 1
	for _, path := range slices.Sorted(maps.Keys(all)) {
		keys := slices.Compact(slices.Sorted(slices.Values(all[path])))
		if len(keys) == 0 {
			return nil, errOutsideGrant
		}
		combinations *= len(keys)
		if combinations > maxKeys || len(all) > maxPaths {
			return nil, fmt.Errorf("a view can have %d paths, and %d combinations of values", maxPaths, maxKeys)
		}
		v.conditions = append(v.conditions, condition{path, keys})
	}
	return v, nil
}

// truth is the answer to a question that an event may leave open.
type truth int

const (
	no truth = iota
	unknown
	yes
)

// side is the document before or after a change.
type side int

const (
	before side = iota
	after
)

// exists reports whether there is a document on this side of a change. One that has left the pipeline's filter, or its
// old key, counts as gone.
func (s side) exists(c *consumer.Change) bool {
	if s == before {
		return c.Op != event.Insert && (!c.FollowsLeave || c.Left != nil)
	}
	return c.Op != event.Delete && c.Op != event.Leave
}

// valuesOn returns the keys at a path on one side of a change, if they can be known.
func valuesOn(c *consumer.Change, s side, path string) (keys []string, known bool) {
	own, other := &c.Before, &c.After
	if s == after {
		own, other = other, own
	}
	switch {
	case !s.exists(c):
		return nil, true
	case own.Present():
		return keysAt(own.Document(), path), true
	case path == "_id" || strings.HasPrefix(path, "_id."):
		return keysAt(c.Key.Document(), path), true
	case other.Present() && c.EffectOn(path) == consumer.Untouched:
		return keysAt(other.Document(), path), true
	case s == before && c.Left[path] != "":
		return keysSpelt(c.Left[path]), true
	}
	return nil, false
}

// keysSpelt returns the keys of the values that a subject writes as this text: a string, and perhaps a number or a
// boolean.
func keysSpelt(text string) []string {
	keys := []string{strconv.Quote(text)}
	if _, err := strconv.ParseInt(text, 10, 64); err == nil || text == "true" || text == "false" {
		keys = append(keys, text)
	}
	return keys
}

// contains says whether the document is in the view on one side of a change.
func (v *view) contains(c *consumer.Change, s side) truth {
	if !s.exists(c) {
		return no
	}
	result := yes
	for _, condition := range v.conditions {
		keys, known := valuesOn(c, s, condition.path)
		if !known {
			result = unknown
		} else if !slices.ContainsFunc(keys, condition.accepts) {
			return no
		}
	}
	return result
}

// The kinds of event that a client gets.
const (
	kindInsert = "insert"
	kindUpdate = "update"
	kindEnter  = "enter"
	kindLeave  = "leave"
	kindDelete = "delete"
	kindReset  = "reset"
)

// judge says what a change to a document is to the view, or "" if it is nothing.
func (v *view) judge(c *consumer.Change) string {
	if c.PrecedesChange && c.Left != nil {
		return "" // the change shows more of the document, and has the old subject's fields too
	}
	was, is := v.contains(c, before), v.contains(c, after)
	switch {
	case is == yes && c.Op == event.Insert:
		return kindInsert
	case is == yes && was == no:
		return kindEnter
	case is == yes:
		return kindUpdate
	case is == unknown || was == unknown:
		return kindReset
	case was == no:
		return ""
	case c.Op == event.Delete:
		return kindDelete
	}
	return kindLeave
}
