package docid

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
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
	ID   bsoncore.Value
	Keys seal.Keyring
	// View is nil if the rules are not known here.
	View   *rules.View
	Routes route.Settings
	Forms  encode.Forms

	collections map[event.Namespace]*collection
}

// collection is how the document can look in one collection's messages.
type collection struct {
	// ids has the _id as it is and under each key, as an older message may be from before a rule, or a new key.
	ids, plainIDs   []bsoncore.Value
	mayHaveWholeKey bool
	// keyTemplate is nil for the usual keys.
	keyTemplate *route.Route
}

func (x *Matcher) collectionOf(ns event.Namespace) *collection {
	const maxCached = 10_000
	if c := x.collections[ns]; c != nil {
		return c
	}
	if x.collections == nil || len(x.collections) >= maxCached {
		x.collections = map[event.Namespace]*collection{}
	}
	c := &collection{
		ids:             []bsoncore.Value{x.ID},
		mayHaveWholeKey: x.View == nil || x.View.For(ns).Key == rules.WholeKey,
	}
	for _, ring := range x.Keys.Each() {
		hash := hex.EncodeToString(seal.Digest(nil, ring.NewMAC(), x.ID))
		c.ids = append(c.ids, bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, hash)})
		if x.View == nil {
			continue
		}
		// A rule can also hash a part of it.
		if fields, err := redact.NewChain(x.View, ns, ring).Event(keyField(x.ID)); err == nil {
			_, key, _ := rawbson.Cut(fields, "documentKey")
			c.ids = append(c.ids, rawbson.At(key, "_id"))
		}
	}
	for _, id := range c.ids {
		c.plainIDs = append(c.plainIDs, asPlain(id))
	}
	if templates := x.Routes.For(rules.Collection{Namespace: ns}); templates.HasKey() {
		c.keyTemplate = templates
	}
	x.collections[ns] = c
	return c
}

func keyField(id bsoncore.Value) []byte {
	return bsoncore.AppendDocumentElement(nil, "documentKey", keyOf(id))
}

func judge(id bsoncore.Value, among []bsoncore.Value) Verdict {
	switch {
	case id.Type == 0:
		return Unknown
	case slices.ContainsFunc(among, func(ours bsoncore.Value) bool { return equal(id, ours) }):
		return Match
	}
	return Other
}

// HasKey reports whether a documentKey in Extended JSON is the document's.
func (x *Matcher) HasKey(ns event.Namespace, key string) bool {
	return judge(idInJSON([]byte(key)), x.collectionOf(ns).ids) == Match
}

// Judge looks first at the body, and then at the key.
func (x *Matcher) Judge(m message.Message) Verdict {
	if m.Op.WholeCollection() || m.Op.OfTransaction() {
		return Other
	}
	c := x.collectionOf(m.Namespace)
	if verdict := x.judgeBody(m, c); verdict != Unknown {
		return verdict
	}
	if c.keyTemplate != nil {
		return x.judgeTemplateKey(m, c)
	}
	key := wire.ReadKey(m.Format, m.Key, c.mayHaveWholeKey)
	if key == nil {
		key = wire.ReadKey(wire.Debezium, m.Key, c.mayHaveWholeKey) // an earlier release did not name the format
	}
	return judge(key.Lookup("_id"), c.ids)
}

func (x *Matcher) judgeBody(m message.Message, c *collection) Verdict {
	switch {
	case len(m.Body) == 0 || m.Format == wire.Debezium:
		return Unknown
	case m.ContentType == wire.ContentBSON && m.Format != wire.Document:
		return judge(bsoncore.Document(m.Body).Lookup("documentKey", "_id"), c.ids)
	case m.Format == wire.Document:
		if c.keyTemplate == nil || x.Forms.For(m.Namespace).Body != "" {
			return Unknown // the usual key is exact, and a body that is one field has no _id of the document's
		}
		return judge(idInJSON(m.Body), slices.Concat(c.ids, c.plainIDs))
	}
	change, err := m.Decode()
	if err != nil {
		return Unknown
	}
	var event struct {
		ClusterTime json.RawMessage   `json:"clusterTime"`
		Exact       map[string][]byte `json:"tailraceKey"`
	}
	_ = json.Unmarshal(change.JSON, &event) // the event as a whole has parsed
	if exact := bsoncore.Document(event.Exact["_id"]); exact.Validate() == nil {
		return judge(exact.Lookup("_id"), c.ids)
	}
	if isPlain := !bytes.Contains(event.ClusterTime, []byte("$timestamp")); isPlain {
		if m.Key != nil && c.keyTemplate == nil {
			return Unknown // plain values do not tell an ObjectId from a string, and the key does
		}
		return judge(idInJSON(change.Key), c.plainIDs)
	}
	return judge(idInJSON(change.Key), c.ids)
}

// judgeTemplateKey can tell only if the key is made from the _id, and from no other field.
func (x *Matcher) judgeTemplateKey(m message.Message, c *collection) Verdict {
	if template := x.Routes.Key.For(m.Namespace); !template.Has(wire.ID) || template.Has(wire.Doc) {
		return Unknown
	}
	for _, id := range c.ids {
		reading := c.keyTemplate.Read(&event.Change{Op: event.Insert, Fields: keyField(id)})
		key := string(c.keyTemplate.AppendKey(nil, m.Op, reading.After))
		if string(m.Key) == key || string(m.Key) == wire.HeaderValue(key) {
			return Match
		}
	}
	return Other
}
