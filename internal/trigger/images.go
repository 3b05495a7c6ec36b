package trigger

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/message"
)

// images gives an expression the document before and after a change.
//
// An update's document may have been looked up later, and then shows what other changes have written since. So what the
// update itself wrote is laid over it. For an exact image that changes nothing.
type images struct {
	change *message.Change
	// written is the document with the update laid over it, once that is made.
	written message.Document
}

// missingImageError names the image.
type missingImageError string

func (e missingImageError) Error() string {
	return "the condition needs the document " + string(e) + " the change, which the event lacks"
}

// The operations before which, and after which, there is a document.
var (
	opsWithBefore = []event.Op{event.Update, event.Replace, event.Delete, event.Leave}
	opsWithAfter  = []event.Op{event.Insert, event.Update, event.Replace, event.Snapshot, event.Leave}
)

// before returns nil for a document that did not exist, and fails for one that existed but is not in the event.
func (i *images) before(path ...message.Value) (message.Value, error) {
	return i.valueIn(i.change.BeforeValues(), path, "before", opsWithBefore)
}

func (i *images) after(path ...message.Value) (message.Value, error) {
	c := i.change
	if c.Update == nil {
		return i.valueIn(c.AfterValues(), path, "after", opsWithAfter)
	}
	if value, known := i.writtenAt(path); known {
		return value, nil
	}
	if base := cmp.Or(string(c.After), string(c.Before)); i.written == nil && base != "" {
		value, _ := message.ParseValue([]byte(base)) // the event as a whole has parsed
		i.written, _ = value.(message.Document)
		applyUpdate(i.written, c)
	}
	return i.valueIn(i.written, path, "after", opsWithAfter)
}

func (i *images) valueIn(
	document message.Document,
	path []message.Value,
	name string,
	existsIn []event.Op,
) (message.Value, error) {
	switch {
	case document != nil:
		return descend(document, path), nil
	case !slices.Contains(existsIn, event.Op(i.change.Op)):
		return nil, nil
	case len(path) > 0 && path[0] == "_id":
		return descend(i.change.KeyValues(), path), nil
	}
	return nil, missingImageError(name)
}

func descend(value message.Value, path []message.Value) message.Value {
	for _, name := range path {
		value = member(value, name)
	}
	return value
}

// writtenAt returns the value at a path if the update has set or removed that, or something around it.
func (i *images) writtenAt(path []message.Value) (value message.Value, known bool) {
	var key string
	for depth, name := range path {
		key = strings.TrimPrefix(fmt.Sprint(key, ".", name), ".")
		if value, set := i.change.Updated()[key]; set {
			return descend(value, path[depth+1:]), true
		}
		if slices.Contains(i.change.Update.Removed, key) {
			return nil, true
		}
	}
	return nil, false
}

func (i *images) changed(path string) (bool, error) {
	if effect := i.change.EffectOn(path); effect != message.Unknown {
		return effect == message.Touched, nil
	}
	before, errBefore := i.before()
	after, errAfter := i.after()
	return !reflect.DeepEqual(message.At(before, path), message.At(after, path)), errors.Join(errBefore, errAfter)
}

// applyUpdate changes a document as an update's description says.
func applyUpdate(document message.Document, c *message.Change) {
	if document == nil {
		return
	}
	for _, array := range c.Update.Truncated {
		rewrite(document, array.Field, func(old message.Value) (message.Value, bool) {
			elements, _ := old.([]message.Value)
			return elements[:min(len(elements), int(array.Size))], true
		})
	}
	for _, key := range c.Update.Removed {
		rewrite(document, key, func(message.Value) (message.Value, bool) { return nil, false })
	}
	for key, value := range c.Updated() {
		rewrite(document, key, func(message.Value) (message.Value, bool) { return value, true })
	}
}

// rewrite replaces or removes the value at a dotted key, and returns what holds it. A later change may have removed
// what lies on the way, so that is made again.
func rewrite(
	holder message.Value,
	key string,
	change func(old message.Value) (_ message.Value, keep bool),
) message.Value {
	name, rest, deeper := strings.Cut(key, ".")
	document, _ := holder.(message.Document)
	if _, hasDotInName := document[key]; hasDotInName {
		name, deeper = key, false
	}
	step := change
	if deeper {
		step = func(old message.Value) (message.Value, bool) { return rewrite(old, rest, change), true }
	}
	elements, isArray := holder.([]message.Value)
	if index, err := strconv.Atoi(name); isArray && err == nil && index >= 0 {
		elements = append(elements, make([]message.Value, max(index+1-len(elements), 0))...)
		elements[index], _ = step(elements[index])
		return elements
	}
	if document == nil {
		document = message.Document{}
	}
	value, keep := step(document[name])
	if keep {
		document[name] = value
	} else {
		delete(document, name)
	}
	return document
}
