package sensitive

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
)

// These bound the work on one document, and the memory of one Finder.
const (
	maxValues   = 5000
	maxElements = 20
	maxFields   = 2000
)

// Finding is a field that looks sensitive, and that no rule hides. It holds no value.
type Finding struct {
	// Path is as a rule would have it.
	Path string
	Kind Kind
}

// Finder looks at one collection's documents as one sink gets them. It belongs to one goroutine.
type Finder struct {
	collection string
	root       reach
	fields     map[string]*field
	// valuesLeft and found are for the present document.
	valuesLeft int
	found      []Finding
}

// field is what has been seen at one path.
type field struct {
	// byName is what its name suggests, and namedAt the start of the path that does.
	byName  Kind
	namedAt string
	isFound bool
	// texts counts its strings, and alike those of each kind.
	texts int
	alike map[Kind]int
}

// reach is how far the rules, and the paths that a person has reviewed, have matched.
type reach struct{ hidden, reviewed *rules.State }

func (r reach) field(name []byte) reach { return reach{r.hidden.Field(name), r.reviewed.Field(name)} }

func (r reach) isCovered() bool {
	return r.hidden.Action != rules.Pass || r.reviewed.Action != rules.Pass
}

// NewFinder returns a Finder for one collection as a sink gets it.
func NewFinder(view *rules.View, ns event.Namespace) *Finder {
	hidden := view.For(ns).Redaction
	if hidden.KeysOnly {
		hidden.Keeps = append(hidden.Keeps, []rules.Path{rules.IDPath})
	}
	reviewed := rules.NewRedaction(view.Shared.ReviewedIn(ns), nil, nil, nil, false)
	return &Finder{
		collection: ns.Collection,
		root:       reach{hidden: hidden.Start(), reviewed: reviewed.Start()},
		fields:     map[string]*field{},
	}
}

// Fields counts the paths that it remembers.
func (f *Finder) Fields() int { return len(f.fields) }

// Examine takes a document, or an update's updatedFields, and returns the findings that are new.
func (f *Finder) Examine(document bsoncore.Value) []Finding {
	f.valuesLeft = maxValues
	f.found = nil
	f.visit(document, f.root, "")
	return f.found
}

// Finish returns the findings that Examine has held back for want of more documents.
func (f *Finder) Finish() []Finding {
	f.found = nil
	for _, path := range slices.Sorted(maps.Keys(f.fields)) {
		for _, kind := range slices.Sorted(maps.Keys(f.fields[path].alike)) {
			f.judge(path, kind, 1)
		}
	}
	return f.found
}

func (f *Finder) visit(v bsoncore.Value, at reach, path string) {
	f.valuesLeft--
	switch {
	case at.isCovered():
	case v.Type == bsoncore.TypeEmbeddedDocument || v.Type == bsoncore.TypeArray:
		visited := 0
		for element := range rawbson.Elements(rawbson.Fields(v.Data)) {
			visited++
			if f.valuesLeft <= 0 || v.Type == bsoncore.TypeArray && visited > maxElements {
				return
			}
			f.visit(element.Value(), at.field(element.KeyBytes()), pathOf(path, element.Key()))
		}
	case !slices.Contains(harmless, v.Type):
		f.visitValue(v, path)
	}
}

// harmless has the types that are too small to be a secret, or only point to one.
var harmless = []bsoncore.Type{0, bsoncore.TypeNull, bsoncore.TypeBoolean, bsoncore.TypeObjectID}

func (f *Finder) visitValue(v bsoncore.Value, path string) {
	seen := f.fields[path]
	if seen == nil {
		if len(f.fields) >= maxFields {
			return
		}
		seen = f.newField(path)
		f.fields[path] = seen
	}
	// A date says when something happened to an email or a password. Only a birth date is sensitive itself.
	if seen.byName != "" && (v.Type != bsoncore.TypeDateTime || seen.byName == Personal) {
		f.report(seen.namedAt, seen.byName)
		seen.isFound = true
	}
	text, isText := v.StringValueOK()
	if !isText || seen.isFound {
		return
	}
	seen.texts++
	kind := kindByValue(text)
	if kind == "" || kind == IP && isVersion.MatchString(path) {
		return
	}
	if seen.alike == nil {
		seen.alike = map[Kind]int{}
	}
	seen.alike[kind]++
	const enough = 3
	f.judge(path, kind, enough)
}

// newField looks for the shortest start of a path that looks sensitive. What lies below that is not named, as it may be
// the keys of a map, such as one of tokens.
func (f *Finder) newField(path string) *field {
	names := strings.Split(path, ".")
	for i := range names {
		start := strings.Join(names[:i+1], ".")
		if kind := kindByName(f.collection, start); kind != "" {
			return &field{byName: kind, namedAt: start}
		}
	}
	return &field{}
}

// judge reports a field for the look of its values. A name, an address or a card number can be chance, so those must
// come a number of times, and be a fair part of the field's strings.
func (f *Finder) judge(path string, kind Kind, least int) {
	seen := f.fields[path]
	mayBeChance := kind == Name || kind == Card || kind == Address
	if !mayBeChance || seen.alike[kind] >= least && 4*seen.alike[kind] >= seen.texts {
		f.report(path, kind)
	}
}

func (f *Finder) report(path string, kind Kind) {
	if f.fields[path] == nil {
		f.fields[path] = &field{}
	}
	if seen := f.fields[path]; !seen.isFound {
		seen.isFound = true
		f.found = append(f.found, Finding{Path: path, Kind: kind})
	}
}

var isVersion = regexp.MustCompile(`(?i)version|firmware|build|release`)

// isData matches a key that is more likely a value than a field's name, as in a map by user.
var isData = regexp.MustCompile(`\d{4}|^[\da-f-]{16,}$|^.{41,}$|(\d\D+){2}\d`)

// pathOf adds a key, which may have dots, to a path. It leaves array positions out, and has * for data, which must not
// reach the log.
func pathOf(path, key string) string {
	if kindByValue(key) != "" || strings.Contains(key, "@") {
		key = rules.Wildcard + strings.Repeat("."+rules.Wildcard, strings.Count(key, "."))
	}
	for name := range strings.SplitSeq(key, ".") {
		if rules.IsNumeric(name) {
			continue
		}
		if isData.MatchString(name) {
			name = rules.Wildcard
		}
		path = strings.TrimPrefix(path+"."+name, ".")
	}
	return path
}
