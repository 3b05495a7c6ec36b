package config

import (
	"encoding"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"tailrace/internal/conn"
)

const fileSuffix = "_file"

func isSecret(t reflect.Type) bool {
	return t == reflect.TypeFor[conn.Secret]() || t == reflect.TypeFor[[]conn.Secret]()
}

// field is one key of a table in Config.
type field struct {
	value reflect.Value
	oneof []string
	// fromFile says that the key was the _file form of a secret.
	fromFile bool
}

// fieldOf finds a key in a struct.
func fieldOf(table reflect.Value, name string) (field, bool) {
	for i := range table.NumField() {
		f := table.Type().Field(i)
		tag := f.Tag.Get("toml")
		if fromFile := isSecret(f.Type) && name == tag+fileSuffix; tag != "" && (name == tag || fromFile) {
			return field{value: table.Field(i), oneof: strings.Fields(f.Tag.Get("oneof")), fromFile: fromFile}, true
		}
	}
	return field{}, false
}

func isText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isTable(t reflect.Type) bool { return t.Kind() == reflect.Struct && !isText(t) }

func isTableList(t reflect.Type) bool { return t.Kind() == reflect.Slice && isTable(t.Elem()) }

// keysOf lists every key under a struct. A list of tables has [] in its keys.
func keysOf(t reflect.Type, prefix string) []string {
	var keys []string
	for f := range t.Fields() {
		switch key := prefix + f.Tag.Get("toml"); {
		case key == prefix:
		case isTable(f.Type):
			keys = append(keys, keysOf(f.Type, key+".")...)
		case isTableList(f.Type):
			keys = append(keys, keysOf(f.Type.Elem(), key+"[].")...)
		case isSecret(f.Type):
			keys = append(keys, key, key+fileSuffix)
		default:
			keys = append(keys, key)
		}
	}
	return keys
}

// suggest returns the valid key nearest to the unknown name in a table.
func suggest(table reflect.Type, prefix, name string) string {
	var siblings []string
	for _, key := range keysOf(table, "") {
		first, _, _ := strings.Cut(key, ".")
		siblings = append(siblings, strings.TrimSuffix(first, "[]"))
	}
	best := nearest(name, siblings)
	if distance(name, best) > len(name)/3 {
		// Not a slip of the finger. Perhaps the key is right and the table wrong.
		for _, key := range keysOf(reflect.TypeFor[Config](), "") {
			if strings.HasSuffix("."+key, "."+name) && distance(name, best) > 1 {
				return strings.ReplaceAll(key, "[]", "")
			}
		}
	}
	return prefix + best
}

func nearest(word string, candidates []string) string {
	return slices.MinFunc(candidates, func(a, b string) int { return distance(word, a) - distance(word, b) })
}

func distance(a, b string) int {
	return levenshtein.ComputeDistance(strings.ToLower(a), strings.ToLower(b))
}
