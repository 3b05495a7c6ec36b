package docid

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/message"
	"tailrace/internal/rawbson"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/pipeline/redact"
)

// Verdict is whom a message is about.
type Verdict int

// The verdicts.
const (
	Other Verdict = iota
	Match
	// Unknown is for a message about some document, which does not say which.
	Unknown
)

// Matcher judges the messages of one sink. It belongs to one goroutine.
type Matcher struct {
	IDs  []bsoncore.Value
	Keys seal.Keyring
	// View is nil if the rules are not known here.
	View   *rules.View
	Routes route.Settings
	Forms  encode.Forms
	// HasTwin says that a document may have the Twin of one of these as its _id, so that plain values prove nothing.
	HasTwin bool

	collections map[event.Namespace]*collection
	// otherTypes has the BSON types of the ids that were seen, and are not among IDs.
	otherTypes []string
	// found has the indexes of the IDs that a message has been about.
	found map[int]bool
}

// forms has, for each way in which an id can look, the indexes of the IDs that can look so.
type forms map[string][]int

func (f forms) add(form string, index int) { f[form] = append(f[form], index) }

// collection is how the documents can look in one collection's messages.
type collection struct {
	// ids has each _id as it is, and hashed under each redaction key, as a message may be older than a rule or a key.
	// plainIDs has the same as values = "plain" shows them. Both are indexed by canonical.
	ids, plainIDs   forms
	mayHaveWholeKey bool
	// keys has those that the template gives, if that is made from the _id and from no other field. Each of its keys
	// starts with keyStart, and ends with keyEnd.
	keys             forms
	keyStart, keyEnd string
}

func (x *Matcher) collectionOf(ns event.Namespace) *collection {
	const maxCached = 1000
	if c := x.collections[ns]; c != nil {
		return c
	}
	if x.collections == nil || len(x.collections) >= maxCached {
		x.collections = map[event.Namespace]*collection{}
	}
	c := &collection{ids: forms{}, plainIDs: forms{}, keys: forms{}}
	c.mayHaveWholeKey = x.View == nil || x.View.For(ns).Key == rules.WholeKey
	var templates *route.Route
	if template := x.Routes.Key.For(ns); template.Has(wire.ID) && !template.Has(wire.Doc) {
		templates = x.Routes.For(rules.Collection{Namespace: ns})
	}
	for index, given := range x.IDs {
		var ids []bsoncore.Value
		for _, id := range variants(given) {
			ids = append(ids, id)
			for _, ring := range x.Keys.Each() {
				ids = append(ids, x.hashed(ns, id, ring)...)
			}
		}
		for _, id := range ids {
			c.ids.add(canonical(id), index)
			c.plainIDs.add(canonical(asPlain(id)), index)
		}
		if templates != nil {
			c.addKeys(templates, ids, index)
		}
	}
	x.collections[ns] = c
	return c
}

func (c *collection) addKeys(templates *route.Route, ids []bsoncore.Value, index int) {
	keyOf := func(id bsoncore.Value) string {
		values := templates.Read(&event.Change{Op: event.Insert, Fields: keyField(id)}).After
		return string(templates.AppendKey(nil, event.Insert, values))
	}
	for _, id := range ids {
		c.keys.add(keyOf(id), index)
		c.keys.add(wire.HeaderValue(keyOf(id)), index)
	}
	const standIn = "\x00"
	around := strings.Split(keyOf(textOf(standIn)), standIn)
	c.keyStart, c.keyEnd = around[0], around[len(around)-1]
}

// hashed returns an id hashed as a whole, and as today's rules leave it, which may hash only a part.
func (x *Matcher) hashed(ns event.Namespace, id bsoncore.Value, ring seal.Keyring) []bsoncore.Value {
	hash := hex.EncodeToString(seal.Digest(nil, ring.NewMAC(), id))
	hashes := []bsoncore.Value{textOf(hash)}
	if !x.HashesID(ns) {
		return hashes
	}
	fields, _ := redact.NewChain(x.View, ns, ring).Event(keyField(id)) // such an id cannot have been published
	_, key, _ := rawbson.Cut(fields, "documentKey")
	return append(hashes, rawbson.At(key, "_id"))
}

// HashesID reports whether a rule is known to reach a collection's _id, or into it.
func (x *Matcher) HashesID(ns event.Namespace) bool {
	if x.View == nil {
		return false
	}
	hashing := rules.NewRedaction(nil, nil, x.View.For(ns).Redaction.Paths(rules.Hash), nil, false)
	id := hashing.Start().Step([]byte(rules.IDPath))
	hasParts := func(id bsoncore.Value) bool { return id.Type == bsoncore.TypeEmbeddedDocument }
	return id.Action == rules.Hash || !id.Settled() && slices.ContainsFunc(x.IDs, hasParts)
}

func keyField(id bsoncore.Value) []byte {
	return bsoncore.AppendDocumentElement(nil, "documentKey", keyOf(id))
}

func (x *Matcher) judge(id bsoncore.Value, among forms) Verdict {
	switch {
	case id.Type == 0:
		return Unknown
	case x.finds(among, canonical(id)):
		return Match
	}
	if name := id.Type.String(); !slices.Contains(x.otherTypes, name) {
		x.otherTypes = append(x.otherTypes, name)
	}
	return Other
}

// finds reports whether a form is one of the IDs', and notes whose.
func (x *Matcher) finds(among forms, form string) bool {
	if x.found == nil {
		x.found = map[int]bool{}
	}
	for _, index := range among[form] {
		x.found[index] = true
	}
	return len(among[form]) > 0
}

// HasFound reports whether a message has been about one of the IDs.
func (x *Matcher) HasFound(index int) bool { return x.found[index] }

// OtherTypes returns the types that the other documents' ids have had, as a hint for whoever has given the wrong one.
func (x *Matcher) OtherTypes() []string { return x.otherTypes }

// HasKey reports whether a documentKey in Extended JSON is one of the documents'.
func (x *Matcher) HasKey(ns event.Namespace, key string) bool {
	return x.judge(idInJSON([]byte(key)), x.collectionOf(ns).ids) == Match
}

// Judge goes by what is most exact: a key of the usual form, then the body, and last a key from a template. It does not
// rely on today's settings for the first two, as a message can be older than those.
func (x *Matcher) Judge(m message.Message) Verdict {
	if m.Op.WholeCollection() || m.Op.OfTransaction() {
		return Other
	}
	c := x.collectionOf(m.Namespace)
	key := wire.ReadKey(m.Format, m.Key, c.mayHaveWholeKey)
	if key == nil && m.Format == "" {
		key = wire.ReadKey(wire.Debezium, m.Key, c.mayHaveWholeKey) // an earlier release did not name the format
	}
	if key != nil {
		return x.judge(key.Lookup("_id"), c.ids)
	}
	id, isPlain := x.idInBody(m)
	if !isPlain && id.Type != 0 {
		return x.judge(id, c.ids)
	}
	if verdict := x.judge(id, c.plainIDs); verdict == Other || verdict == Match && !x.HasTwin {
		return verdict
	}
	return x.judgeTemplateKey(m, c)
}

// idInBody returns zero if the body has none. isPlain says that it does not show the id's type.
func (x *Matcher) idInBody(m message.Message) (id bsoncore.Value, isPlain bool) {
	switch form := x.Forms.For(m.Namespace); {
	case len(m.Body) == 0, m.Format == wire.Document && form.Body != "":
		return id, false
	case m.Format == wire.Document:
		return idInJSON(m.Body), form.Mode() == extjson.Plain
	case m.Format == wire.Debezium:
		return idInEnvelope(m.Body), false
	case m.ContentType == wire.ContentBSON:
		return bsoncore.Document(m.Body).Lookup("documentKey", "_id"), false
	}
	change, err := m.Decode()
	if err != nil {
		return id, false
	}
	var event struct {
		ClusterTime json.RawMessage   `json:"clusterTime"`
		Exact       map[string][]byte `json:"tailraceKey"`
	}
	_ = json.Unmarshal(change.JSON, &event) // the event as a whole has parsed
	if exact := bsoncore.Document(event.Exact["_id"]); exact.Validate() == nil {
		return exact.Lookup("_id"), false
	}
	return idInJSON(change.Key), !bytes.Contains(event.ClusterTime, []byte("$timestamp"))
}

// idInEnvelope reads the documents that Debezium's envelope has as text.
func idInEnvelope(body []byte) bsoncore.Value {
	var envelope struct {
		Before, After string
		Payload       json.RawMessage
	}
	if json.Unmarshal(body, &envelope) == nil && envelope.Payload != nil {
		return idInEnvelope(envelope.Payload)
	}
	return idInJSON([]byte(cmp.Or(envelope.After, envelope.Before)))
}

func (x *Matcher) judgeTemplateKey(m message.Message, c *collection) Verdict {
	key := string(m.Key)
	switch {
	case x.finds(c.keys, key):
		return Match
	case len(c.keys) > 0 && key != "" && strings.HasPrefix(key, c.keyStart) && strings.HasSuffix(key, c.keyEnd):
		return Other
	}
	return Unknown // it does not have the id, or is from an earlier template
}
