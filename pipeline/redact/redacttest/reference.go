// Package redacttest has a slow, simple redactor to compare the real one with,
// and makes random rules, documents and updates for it. It shares no code with
// the real one.
package redacttest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Key is the redaction key of the tests.
const Key = "0123456789abcdef0123456789abcdef"

// Rules is what applies to one collection.
type Rules struct {
	Drop, Mask, Hash []string
	Keeps            [][]string
}

var number = regexp.MustCompile(`^[0-9]+$`)

// walk says whether a rule's path ends at or above a field, and whether it
// could end below it.
func walk(path, field []string) (covers, leads bool) {
	if len(path) > 0 && path[0] == "**" {
		for skipped := range len(field) + 1 {
			coversPast, _ := walk(path[1:], field[skipped:])
			covers = covers || coversPast
		}
		return covers, true
	}
	if len(path) == 0 || len(field) == 0 {
		return len(path) == 0, len(path) > 0
	}
	if path[0] == "*" || path[0] == field[0] {
		covers, leads = walk(path[1:], field[1:])
	}
	if number.MatchString(field[0]) {
		// The path may pass through a number, as through an array position.
		coversPast, leadsPast := walk(path, field[1:])
		covers = covers || coversPast
		leads = leads || leadsPast
	}
	return covers, leads
}

func anyPath(paths, field []string) (covers, leads bool) {
	for _, path := range paths {
		pathCovers, pathLeads := walk(strings.Split(path, "."), field)
		covers = covers || pathCovers
		leads = leads || pathLeads
	}
	return covers, leads
}

func covered(paths, field []string) bool {
	covers, _ := anyPath(paths, field)
	return covers
}

// Removes reports whether drop or keep removes the field whatever its value,
// and whether it stays only for the sake of fields within it.
func (r Rules) Removes(field []string) (removed, partial bool) {
	removed = covered(r.Drop, field)
	notOfID := func(path string) bool { return strings.Split(path, ".")[0] != "_id" }
	if slices.ContainsFunc(slices.Concat(r.Drop, r.Mask, r.Hash), notOfID) {
		removed = removed || covered([]string{"__safeContent__"}, field)
	}
	for _, keep := range r.Keeps {
		covers, leads := anyPath(append([]string{"_id"}, keep...), field)
		removed = removed || !covers && !leads
		partial = partial || !covers
	}
	return removed, partial
}

// Value redacts the value of a field.
func (r Rules) Value(field []string, value any) (result any, kept bool) {
	removed, partial := r.Removes(field)
	doc, isDoc := value.(bson.D)
	array, isArray := value.(bson.A)
	switch {
	case removed, partial && !isDoc && !isArray:
		return nil, false
	case covered(r.Mask, field):
		return "***", true
	case isArray:
		out := make(bson.A, len(array))
		for i, element := range array {
			out[i], _ = r.Value(slices.Concat(field, []string{strconv.Itoa(i)}), element)
		}
		return out, true
	case covered(r.Hash, field):
		r.Hash = nil
		value, _ = r.Value(field, value)
		return Hash(value), true
	case isDoc:
		return r.document(field, doc), true
	}
	return value, true
}

func (r Rules) document(field []string, doc bson.D) bson.D {
	out := bson.D{}
	for _, e := range doc {
		parts := strings.Split(e.Key, ".")
		inner := slices.Concat(field, parts)
		value, kept := r.Value(inner, e.Value)
		_, partial := r.Removes(inner)
		leadsNowhere := partial && slices.ContainsFunc(parts, number.MatchString) && hollow(value)
		if kept && !leadsNowhere {
			out = append(out, bson.E{Key: e.Key, Value: value})
		}
	}
	return out
}

func hollow(value any) bool {
	if array, ok := value.(bson.A); ok {
		return !slices.ContainsFunc(array, func(v any) bool { return v != nil && !hollow(v) })
	}
	doc, ok := value.(bson.D)
	return ok && len(doc) == 0
}

// Hash follows docs/redaction.md, for int32s, what is no number, and strings that do not start with ff.
func Hash(value any) string {
	mac := hmac.New(sha256.New, []byte(Key))
	if n, ok := value.(int32); ok {
		value = int64(n)
	}
	if text, ok := value.(string); ok && !strings.HasPrefix(text, "\xff") {
		mac.Write([]byte(text))
	} else {
		// Past the length, the type and the name's end, and before the final zero.
		doc, _ := bson.Marshal(bson.D{{Key: "", Value: value}})
		mac.Write(slices.Concat([]byte{0xff, doc[4]}, doc[6:len(doc)-1]))
	}
	return hex.EncodeToString(mac.Sum(nil))
}

// Event redacts a change event.
func (r Rules) Event(event bson.D) bson.D {
	out := slices.Clone(event)
	for i, e := range out {
		switch doc, isDoc := e.Value.(bson.D); {
		case isDoc && slices.Contains([]string{"fullDocument", "fullDocumentBeforeChange", "documentKey"}, e.Key):
			out[i].Value = r.document(nil, doc)
		case e.Key == "updateDescription":
			out[i].Value = r.description(doc)
		}
	}
	return out
}

// hiddenAt returns the masked or hashed value that a key points into, if any.
func (r Rules) hiddenAt(field []string, removal bool, paths bson.D) (string, bool) {
	for n := 1; n < len(field); n++ {
		position := !removal && number.MatchString(field[n]) && !isName(paths, field, n)
		if covered(r.Mask, field[:n]) || covered(r.Hash, field[:n]) && !position {
			return strings.Join(field[:n], "."), true
		}
	}
	return "", false
}

// isName reports whether disambiguatedPaths says that the nth part of a key is a name, or part of one.
func isName(paths bson.D, field []string, n int) bool {
	for _, e := range paths {
		var named []bool
		steps, _ := e.Value.(bson.A)
		for _, step := range steps {
			name, ok := step.(string)
			named = append(named, slices.Repeat([]bool{ok}, len(strings.Split(name, ".")))...)
		}
		if e.Key == strings.Join(field, ".") && named[n] {
			return true
		}
	}
	return false
}

// pathsOf returns what remains of disambiguatedPaths. shownAs has the published key for each of the original keys.
func pathsOf(original bson.D, shownAs map[string]string) bson.D {
	var paths bson.D
	for _, e := range original {
		key, shown := shownAs[e.Key]
		steps, _ := e.Value.(bson.A)
		var start bson.A
		ambiguous := false
		for parts := strings.Split(key, "."); len(parts) > 0; steps = steps[1:] {
			step := steps[0]
			name, isName := step.(string)
			n := min(len(strings.Split(name, ".")), len(parts))
			if isName {
				step = strings.Join(parts[:n], ".")
				ambiguous = ambiguous || n > 1 || number.MatchString(parts[0])
			}
			start = append(start, step)
			parts = parts[n:]
		}
		entry := bson.E{Key: key, Value: start}
		repeats := slices.ContainsFunc(paths, func(other bson.E) bool { return reflect.DeepEqual(other, entry) })
		if shown && ambiguous && !repeats {
			paths = append(paths, entry)
		}
	}
	return paths
}

func (r Rules) description(original bson.D) bson.D {
	updated, removed, truncated := bson.D{}, bson.A{}, bson.A{}
	paths := member[bson.D](original, "disambiguatedPaths")
	masked := map[string]bool{}
	shownAs := map[string]string{}
	// shown reports whether a key may appear. For one that points into a hidden value, it adds that value, masked.
	shown := func(key, member string) bool {
		field := strings.Split(key, ".")
		gone, _ := r.Removes(field)
		at, hidden := r.hiddenAt(field, member == "removedFields", paths)
		if !hidden && member == "truncatedArrays" {
			at = key
			hidden = covered(r.Mask, field)
		}
		if !gone && hidden && !masked[at] {
			masked[at] = true
			updated = append(updated, bson.E{Key: at, Value: "***"})
		}
		if !hidden {
			at = key
		}
		if earlier, repeats := shownAs[key]; !gone && (!repeats || len(at) < len(earlier)) {
			shownAs[key] = at
		}
		return !gone && !hidden
	}
	for _, e := range member[bson.D](original, "updatedFields") {
		if !shown(e.Key, "updatedFields") {
			continue
		}
		field := strings.Split(e.Key, ".")
		switch value, kept := r.Value(field, e.Value); {
		case !kept && !number.MatchString(field[len(field)-1]):
			removed = append(removed, e.Key)
		case kept || len(field) > 1:
			updated = append(updated, bson.E{Key: e.Key, Value: value})
		default:
			delete(shownAs, e.Key)
		}
	}
	for _, key := range member[bson.A](original, "removedFields") {
		text, _ := key.(string)
		if shown(text, "removedFields") {
			removed = append(removed, key)
		}
	}
	for _, entry := range member[bson.A](original, "truncatedArrays") {
		doc, _ := entry.(bson.D)
		if shown(member[string](doc, "field"), "truncatedArrays") {
			truncated = append(truncated, entry)
		}
	}
	result := bson.D{
		{Key: "updatedFields", Value: updated},
		{Key: "removedFields", Value: removed},
		{Key: "truncatedArrays", Value: truncated},
	}
	if paths = pathsOf(paths, shownAs); paths != nil {
		result = append(result, bson.E{Key: "disambiguatedPaths", Value: paths})
	}
	return result
}

func member[T any](doc bson.D, name string) (value T) {
	for _, e := range doc {
		if e.Key == name {
			value, _ = e.Value.(T)
		}
	}
	return value
}
