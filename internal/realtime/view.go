package realtime

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/message"
)

// allowedKeys has, for each path, the keys of some values.
type allowedKeys map[string][]string

// parseGrant reads {"path": value or [values]}.
func parseGrant(value message.Value) (allowedKeys, error) {
	document, ok := value.(message.Document)
	if !ok {
		return nil, errors.New(`the token wants an object such as {"tenant": "acme"}`)
	}
	grant := allowedKeys{}
	for path, allowed := range document {
		values, isList := allowed.([]message.Value)
		if !isList {
			values = []message.Value{allowed}
		}
		if len(values) == 0 {
			return nil, fmt.Errorf("the token allows no value of %q", path)
		}
		for _, value := range values {
			key, plain := keyOf(value)
			if !plain || path == "" || path[0] == '$' {
				return nil, fmt.Errorf(
					"%q: a token has a path with a plain value or a list of them, and no operators",
					path,
				)
			}
			grant[path] = append(grant[path], key)
		}
		grant[path] = slices.Compact(slices.Sorted(slices.Values(grant[path])))
	}
	return grant, nil
}

// view is the documents of one collection that a stream is told about: those that both its token and its filter select.
type view struct {
	stream *stream
	ns     event.Namespace
	// grant has sorted keys.
	grant  allowedKeys
	filter filter
	// indexed has the values by which the index finds the view. Each of its documents has one of them at every path.
	indexed allowedKeys
}

// These bound a grant, and what is indexed of a view.
const (
	maxPaths = 8
	maxKeys  = 1000
)

func (a allowedKeys) isWithinLimits() bool {
	combinations := 1
	for _, keys := range a {
		combinations = min(combinations*len(keys), maxKeys+1)
	}
	return combinations <= maxKeys && len(a) <= maxPaths
}

var errOutsideGrant = errors.New("the filter asks for values that the token does not allow")

func newView(ns event.Namespace, grant allowedKeys, f filter) (*view, error) {
	if !grant.isWithinLimits() {
		return nil, fmt.Errorf("a token can have %d paths, and %d combinations of values", maxPaths, maxKeys)
	}
	v := &view{ns: ns, grant: grant, filter: f, indexed: maps.Clone(grant)}
	asked := f.equalities()
	for _, path := range slices.Sorted(maps.Keys(asked)) {
		keys := slices.Compact(slices.Sorted(slices.Values(asked[path])))
		if _, limited := grant[path]; limited {
			if !grant.allowsAny(path, keys) {
				return nil, errOutsideGrant
			}
			continue
		}
		v.indexed[path] = keys
		if !v.indexed.isWithinLimits() {
			delete(v.indexed, path)
		}
	}
	return v, nil
}

func (a allowedKeys) allowsAny(path string, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		_, found := slices.BinarySearch(a[path], key)
		return found
	})
}

func (v *view) isRestricted() bool { return len(v.grant) > 0 }

// granted says whether the token lets its holder see the document on one side of a change.
func (v *view) granted(e *evidence, s side) truth {
	if !e.exists(s) {
		return no
	}
	result := yes
	for path := range v.grant {
		keys, known := e.keysOn(s, path)
		if !known {
			result = unknown
		} else if !v.grant.allowsAny(path, keys) {
			return no
		}
	}
	return result
}

func (v *view) selected(e *evidence, s side) truth {
	return v.filter.holds(func(path string) (message.Document, bool) { return e.documentFor(s, path) })
}

// The kinds of event that a client gets.
const (
	kindInsert   = "insert"
	kindUpdate   = "update"
	kindEnter    = "enter"
	kindLeave    = "leave"
	kindDelete   = "delete"
	kindReset    = "reset"
	kindSnapshot = "snapshot"
	kindReady    = "ready"
	// kindUnattributed is for a change that may concern the view, and may be another tenant's. No client hears of it.
	kindUnattributed = "unattributed"
)

// judge says what a change to a document is to the view, or "" if it is nothing.
func (v *view) judge(e *evidence) string {
	couldSee, canSee := v.granted(e, before), v.granted(e, after)
	if max(couldSee, canSee) == no {
		return ""
	}
	was, is := min(couldSee, v.selected(e, before)), min(canSee, v.selected(e, after))
	switch {
	case was == no && is == no:
		return ""
	case max(couldSee, canSee) == unknown:
		return kindUnattributed
	case is == yes && e.Op == consumer.Insert:
		return kindInsert
	case is == yes && was == no:
		return kindEnter
	case is == yes:
		return kindUpdate
	case is == unknown:
		return kindReset
	case e.Op == consumer.Delete:
		return kindDelete
	}
	// Also where it is not known that the client had it. That is harmless, as the token allows the document.
	return kindLeave
}

// contains reports whether a whole document is in the view.
func (v *view) contains(e *evidence) bool {
	return v.granted(e, after) == yes && v.selected(e, after) == yes
}
