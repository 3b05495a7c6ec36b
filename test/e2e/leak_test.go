package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/config"
	"tailrace/internal/rules"
	"tailrace/pipeline/redact/redacttest"
)

var leakSeeds = flag.Int("leak-seeds", 4, "how many seeds TestNoSecretLeaks runs")

func entry(name string, r redacttest.Rules) string {
	text := fmt.Appendf(nil, "[[collection]]\nname = %q\n", "DB."+name)
	lists := map[string][]string{"drop": r.Drop, "mask": r.Mask, "hash": r.Hash, "keep": slices.Concat(r.Keeps...)}
	for key, paths := range lists {
		if list, _ := json.Marshal(paths); len(paths) > 0 {
			text = fmt.Appendf(text, "%s = %s\n", key, list)
		}
	}
	return string(text)
}

func (w *world) document(c change) bson.D {
	w.Helper()
	var doc bson.D
	raw, err := bson.Marshal(map[string]bson.RawValue(c))
	w.must(err)
	w.must(bson.Unmarshal(raw, &doc))
	return doc
}

func (w *world) marshal(doc bson.D) bson.Raw {
	w.Helper()
	raw, err := bson.Marshal(doc)
	w.must(err)
	return raw
}

// Random rules meet random documents, and no hidden value may reach the broker, the checkpoint or the log.
func TestNoSecretLeaks(t *testing.T) {
	t.Parallel()
	for seed := range *leakSeeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			w := newWorld(t).verbatim()
			random := redacttest.NewRandom(uint64(seed))
			random.Odd = true
			w.useStore([]config.Store{config.StoreMongoDB, config.StoreNATS, config.StoreFile}[seed%3])
			w.useImages("whenAvailable", "whenAvailable")
			w.keys["redaction.key"] = redacttest.Key
			wire := w.tap()
			rulesOf := w.randomEntries(random, seed%4)
			running := w.start()
			for i := range len(rulesOf) {
				w.randomHistory(random, fmt.Sprintf("c%d", i))
			}

			raw := w.oracle()
			w.awaitSequence(uint64(len(raw)))
			running.stop()
			secrets, offWire := w.compareWithReference(raw, rulesOf)
			t.Logf("%d events, %d secrets, %d of them never sent", len(raw), len(secrets), len(offWire))
			if len(offWire) < 20 {
				t.Error("that proves too little")
			}
			w.wantHidden("the broker or the checkpoint", w.everythingStored(), secrets...)
			w.wantHidden("the log", []byte(running.Log()), secrets...)
			w.wantHidden("what MongoDB sent", wire.Recorded(), offWire...)
			if len(canariesIn(wire.Recorded())) == 0 {
				t.Error("the proxy recorded nothing")
			}
		})
	}
}

// randomEntries configures collections, and returns the rules of each. In the
// shapes 2 and 3 the same entries cover all of them, and each compiles to other stages.
func (w *world) randomEntries(random *redacttest.Random, shape int) map[string]redacttest.Rules {
	const collections = 24
	w.file = ""
	rulesOf := map[string]redacttest.Rules{}
	add := func(pattern string, r redacttest.Rules) {
		w.file += entry(pattern, r)
		for i := range collections {
			if name := fmt.Sprintf("c%d", i); rules.Glob(pattern).Match(name) {
				rulesOf[name] = rulesOf[name].With(r)
			}
		}
	}
	// A hashed _id puts a secret in every token.
	add("c*", redacttest.Rules{Hash: []string{"_id"}})
	if shape >= 2 {
		add("c*", redacttest.Rules{Drop: []string{"a.b", "b.c.a", "a.b.c", "c.0"}})
		other := random.Rules()
		other.Drop = append(other.Drop, "c.*.b")
		if shape == 3 {
			other.Drop = slices.DeleteFunc(other.Drop, func(p string) bool { return strings.Contains(p, "*") })
			other.Keeps = nil
		}
		add("c*", other)
		return rulesOf
	}
	add("c1*", random.Rules())
	for i := range collections - 1 {
		add(fmt.Sprintf("c%d", i), random.Rules())
	}
	return rulesOf
}

func (w *world) randomHistory(random *redacttest.Random, name string) {
	w.Helper()
	w.createWithImages(name)
	collection := w.db.Collection(name)
	for range 2 {
		id := bson.D{{Key: "_id", Value: random.Canary()}}
		// The padding makes MongoDB describe a pipeline update as a difference.
		w.put(name, slices.Concat(id, random.Document(5), bson.D{{Key: "pad", Value: strings.Repeat(" ", 2000)}}))
		for range 8 {
			var doc bson.D
			w.must(collection.FindOne(w.Context(), id).Decode(&doc))
			_, _ = collection.UpdateOne(w.Context(), id, random.Update(doc)) // not every one is legal
		}
		isOperator := func(e bson.E) bool { return strings.HasPrefix(e.Key, "$") }
		_, err := collection.ReplaceOne(w.Context(), id, slices.DeleteFunc(random.Document(4), isOperator))
		w.must(err)
		w.remove(name, id[0].Value)
	}
}

// compareWithReference checks every published byte. It returns the canaries that
// must be nowhere, and those of them that must not even leave MongoDB.
func (w *world) compareWithReference(raw []change, rulesOf map[string]redacttest.Rules) (secrets, offWire []string) {
	w.Helper()
	published := w.published()
	if len(published) != len(raw) {
		w.Fatalf("%d events were published, want %d", len(published), len(raw))
	}
	all := map[string]bool{}
	public := map[string]bool{}
	sent := map[string]bool{}
	for i, c := range raw {
		delete(c, "_id")
		r := rulesOf[c.collection()]
		event := w.document(c)
		want := w.marshal(r.Event(event))
		if (change{}).absorb(w, want).line() != published[i].line() {
			w.Fatalf("rules %+v\nevent %s\ngot   %s\nwant  %s",
				r, w.marshal(event), w.marshal(w.document(published[i])), want)
		}
		for canary := range canariesIn(w.marshal(event)) {
			all[canary] = true
			public[canary] = public[canary] || bytes.Contains(want, []byte(canary))
		}
		allowedOnTheWire(r, event, sent)
	}
	for canary := range all {
		if !public[canary] {
			secrets = append(secrets, canary)
			if !sent[canary] {
				offWire = append(offWire, canary)
			}
		}
	}
	return secrets, offWire
}

var numeric = regexp.MustCompile(`(^|\.)[0-9]+($|\.)`)

// allowedOnTheWire adds the canaries that "What reaches the sidecar" in
// docs/redaction.md lets MongoDB send.
func allowedOnTheWire(r redacttest.Rules, event bson.D, sent map[string]bool) {
	r.Mask, r.Hash = nil, nil
	// A path with a number in it is the sidecar's, and a keep list with one too.
	r.Drop = slices.DeleteFunc(slices.Clone(r.Drop), numeric.MatchString)
	for i, path := range r.Drop {
		r.Drop[i] = strings.ReplaceAll(path, "**.", "")
	}
	r.Keeps = slices.DeleteFunc(slices.Clone(r.Keeps), func(keep []string) bool {
		return slices.ContainsFunc(keep, numeric.MatchString) || strings.Contains(fmt.Sprint(keep), "**")
	})
	// beyond says that the value lies where MongoDB's stages cannot follow a path, so it may be sent whole.
	var visit func(field []string, value any, beyond bool)
	visit = func(field []string, value any, beyond bool) {
		removed, partial := r.Removes(field)
		if removed && !beyond {
			return
		}
		switch v := value.(type) {
		case string:
			canary := redacttest.Canary.FindString(v)
			sent[canary] = sent[canary] || beyond || !partial
		case bson.D:
			for _, e := range v {
				ambiguous := numeric.MatchString(e.Key) || strings.Contains(e.Key, ".")
				visit(slices.Concat(field, strings.Split(e.Key, ".")), e.Value, beyond || ambiguous)
			}
		case bson.A:
			for i, element := range v {
				inner := slices.Concat(field, []string{strconv.Itoa(i)})
				visit(inner, element, beyond || tooManyArrays.MatchString(strings.Join(inner, ".")))
			}
		}
	}
	for _, e := range event {
		doc, _ := e.Value.(bson.D)
		if e.Key != "updateDescription" {
			visit(nil, doc, e.Key == "documentKey")
			continue
		}
		updated, _ := doc[0].Value.(bson.D)
		keys := map[string]bool{}
		for _, u := range updated {
			keys[u.Key] = true
		}
		keysRepeat := len(keys) < len(updated)
		for _, u := range updated {
			field := strings.Split(u.Key, ".")
			visit(field, u.Value, keysRepeat || numeric.MatchString(field[0]) || tooManyArrays.MatchString(u.Key))
		}
	}
}

var tooManyArrays = regexp.MustCompile(`(\.[0-9]+){4}`)
