package config

import (
	"cmp"
	"encoding"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"tailrace/internal/conn"
)

const (
	keyTag     = "toml"
	fileSuffix = "_file"
	// anyName stands for the NAME of a table such as [sink.NAME], which is a map of structs.
	anyName = "*"
)

// field is one name that may be written in a table.
type field struct {
	// key is what the name sets: itself, or the secret of which it is the _file form.
	name, key string
	goType    reflect.Type
	oneOf     []string
}

// fieldsOf reads a table's names from its Go type.
func fieldsOf(schema reflect.Type) []field {
	if schema.Kind() == reflect.Map {
		return []field{{name: anyName, key: anyName, goType: schema.Elem()}}
	}
	var fields []field
	schema = pointedTo(schema)
	for _, f := range reflect.VisibleFields(schema) {
		key := f.Tag.Get(keyTag)
		if key != "" && !f.Anonymous {
			fields = append(fields, field{key, key, f.Type, strings.Fields(f.Tag.Get("oneof"))})
		}
		if f.Type == reflect.TypeFor[conn.Secret]() || f.Type == reflect.TypeFor[[]conn.Secret]() {
			fields = append(fields, field{key + fileSuffix, key, f.Type, nil})
		}
	}
	return fields
}

func pointedTo(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func fieldOf(schema reflect.Type, name string) (f field, known bool) {
	if schema.Kind() == reflect.Map {
		return field{name: name, key: name, goType: schema.Elem()}, true
	}
	for _, f := range fieldsOf(schema) {
		if f.name == name {
			return f, true
		}
	}
	return field{name: name, key: name}, false
}

func isText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isTable(t reflect.Type) bool {
	if t.Kind() == reflect.Map {
		return isTable(t.Elem())
	}
	t = pointedTo(t)
	return t.Kind() == reflect.Struct && !isText(t)
}

func isTableList(t reflect.Type) bool { return t.Kind() == reflect.Slice && isTable(t.Elem()) }

// keysOf lists every key under a table, as in "source.uri", "collection[].name" and "sink.*.url".
func keysOf(schema reflect.Type, prefix string) []string {
	var keys []string
	for _, f := range fieldsOf(schema) {
		switch key := prefix + f.name; {
		case isTable(f.goType):
			keys = append(keys, keysOf(f.goType, key+".")...)
		case isTableList(f.goType):
			keys = append(keys, keysOf(f.goType.Elem(), key+"[].")...)
		default:
			keys = append(keys, key)
		}
	}
	return keys
}

func inTableList(key string) bool { return strings.Contains(key, "[]") }

// hasKey reports whether key is among those that keysOf gave.
func hasKey(keys []string, key string) bool {
	fits := func(want, name string) bool { return want == name || want == anyName && name != "" }
	return slices.ContainsFunc(keys, func(known string) bool {
		return slices.EqualFunc(strings.Split(known, "."), strings.Split(key, "."), fits)
	})
}

// suggest returns the valid key nearest to an unknown name in the table at prefix.
func suggest(root, schema reflect.Type, prefix, name string) string {
	var siblings []string
	for _, f := range fieldsOf(schema) {
		siblings = append(siblings, f.name)
	}
	best := nearest(name, siblings)
	if distance(name, best) > max(1, len(name)/3) {
		// Not a slip of the finger. Perhaps the key is right and the table wrong.
		isOther := func(key string) bool { return !strings.HasSuffix("."+key, "."+name) }
		keys := slices.DeleteFunc(keysOf(root, ""), isOther)
		if names := strings.Split(prefix, "."); names[0] == "sink" && len(names) > 2 {
			for _, key := range keys {
				if rest, ofSink := strings.CutPrefix(key, "sink."+anyName); ofSink {
					return "sink." + names[1] + strings.ReplaceAll(rest, "[]", "")
				}
			}
		}
		if len(keys) > 0 {
			return withSinkName(strings.ReplaceAll(keys[0], "[]", ""))
		}
	}
	return prefix + best
}

func nearest(word string, candidates []string) string {
	firstLetter := func(text string) string { return text[:min(1, len(text))] }
	byFirstLetter := func(candidate string) int { return distance(firstLetter(word), firstLetter(candidate)) }
	return slices.MinFunc(candidates, func(a, b string) int {
		return cmp.Or(distance(word, a)-distance(word, b), byFirstLetter(a)-byFirstLetter(b))
	})
}

func distance(a, b string) int {
	return levenshtein.ComputeDistance(strings.ToLower(a), strings.ToLower(b))
}
