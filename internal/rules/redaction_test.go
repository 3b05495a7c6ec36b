package rules_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/test/testenv"
)

func TestPathsThatWouldMatchNothingAreRefused(t *testing.T) {
	for _, text := range []string{
		"", ".", "a.", ".a", "a..b", " a", "a. b", "a\u200b", "a\x00", "\xff", "a*", "**",
		"a[0].b", "a[].b", "a.$.b", "a.$[].b", "$.a", "$a", "a,b",
		"**", "**.**", "a**", "***.a", "**.a.**.b.**.c",
		"fullDocument.ssn", "fullDocumentBeforeChange.ssn", "updateDescription.updatedFields.ssn", "documentKey._id",
	} {
		if _, err := rules.ParsePath(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	for _, text := range []string{
		"a", "*.a.*", "first name", "ref.$id", "año.2024", "fullDocument", "a.fullDocument.b", "price$", "**.a", "a.**",
	} {
		if _, err := rules.ParsePath(text); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

// The expression that MongoDB runs and the sidecar's matcher must agree.
func FuzzParsePath(f *testing.F) {
	for _, seed := range [][2]string{
		{"a.b", "a.0.b.c"}, {"*.b", "x.b"}, {"a.0", "a.1.0"}, {"a+", "aa"}, {"a", "ab"}, {"a.*", "a."},
		{"**.a", "a"}, {"**.a", "x.0.y.a.z"}, {"**.a", "xa"},
		{"a.**.b", "0.a.b"}, {"a.**.b", "x.a.b"}, {"**.a.**.b", "x.a.y.b"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, text, key string) {
		path, err := rules.ParsePath(text)
		if err != nil || strings.ToValidUTF8(key, "") != key {
			return
		}
		start := rules.NewRedaction([]rules.Path{path}, nil, nil, nil, false).Start()
		if start.Field([]byte(text)).Action != rules.Drop {
			t.Fatal("the path does not match its own text")
		}
		got := start.Field([]byte(key)).Action == rules.Drop
		if got != regexp.MustCompile(path.Regexp()).MatchString(key) {
			t.Fatalf("the matcher says %v, and the expression does not", got)
		}
	})
}

// redaction reads words such as "drop:a.b" and "keys_only".
func redaction(spec string) rules.Redaction {
	paths := map[string][]rules.Path{}
	for word := range strings.FieldsSeq(spec) {
		key, path, _ := strings.Cut(word, ":")
		paths[key] = append(paths[key], rules.Path(path))
	}
	return rules.NewRedaction(paths["drop"], paths["mask"], paths["hash"], paths["keep"], paths["keys_only"] != nil)
}

func TestWhatANewNameLacks(t *testing.T) {
	for _, c := range []struct{ from, to, lacks string }{
		{"", "drop:a", ""},
		{"drop:a.b.c", "drop:**.c", ""},
		{"drop:**.c", "drop:**.c", ""},
		{"drop:**.c", "drop:c drop:*.c", `drop = ["**.c"]`},
		{"drop:a drop:b mask:c", "drop:b", `drop = ["a"]; mask = ["c"]`},
		{"drop:a", "mask:a", `drop = ["a"]`},
		{"hash:a.b mask:a.c", "mask:a", ""},
		{"drop:a.b", "drop:*.b", ""},
		{"drop:*.b", "drop:a.b", `drop = ["*.b"]`},
		{"drop:a", "drop:a.b", `drop = ["a"]`},
		{"drop:a keep:b", "keys_only", ""},
		{"hash:_id", "keys_only", `hash = ["_id"]`},
		{"keys_only", "keep:a", "keys_only = true"},
		{"drop:a.b", "keep:a.c", ""},
		{"drop:a.b", "keep:a.0", `drop = ["a.b"]`},
		{"keep:a keep:b", "keep:a.x", ""},
		{"keep:a", "keep:a keep:b", `keep = ["a"]`},
	} {
		if got := strings.Join(redaction(c.to).Lacks(redaction(c.from)), "; "); got != c.lacks {
			t.Errorf("from %q to %q: got %q, want %q", c.from, c.to, got, c.lacks)
		}
	}
}

func TestTheCursorServesEveryImageMode(t *testing.T) {
	const (
		off       = event.ImageOff
		lookup    = event.ImageLookup
		available = event.ImageWhenAvailable
		required  = event.ImageRequired
	)
	for _, c := range []struct {
		watch            string
		source, override event.ImageMode
		match            string
		want             event.ImageMode
	}{
		{"shop.audit", lookup, required, "", available},
		{"shop.*", lookup, required, "", available},
		{"shop.*", off, lookup, "", off},
		{"shop.*", off, lookup, `{"documentKey._id": 1}`, off},
		{"shop.*", off, lookup, `{"fullDocument.paid": true}`, lookup},
		{"shop.*t", off, lookup, `{"fullDocument.paid": true}`, lookup},
		{"shop.audit", lookup, off, "", off},
		{"shop.orders", lookup, required, `{"fullDocument.paid": true}`, off},
	} {
		entry := rules.Entry{Pattern: patterns(t, "*.au*")[0], After: c.override}
		if c.match != "" {
			testenv.Must(t, entry.Match.UnmarshalText([]byte(c.match)))
		}
		set, errs := rules.New(rules.Options{
			Watch: patterns(t, c.watch), After: c.source, Before: off, Entries: []rules.Entry{entry},
		})
		testenv.Must(t, errors.Join(errs...))
		if set.Cursor.After != c.want {
			t.Errorf("%+v: got %s", c, set.Cursor.After)
		}
	}
}
