// Package verify compares what a broker holds of a collection with the collection, while both are in use.
//
// It builds a ledger, which is the copy that a consumer would have, from all of the broker's messages. It then scans
// the collection, and each document that differs from the ledger is a suspect. A suspect may only have been written
// to in between. So it waits until the pipeline has published every change up to the end of the scan, and reads the
// broker again. A suspect that has had no new message by then is wrong.
package verify

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/fault"
	"tailrace/internal/message"
	"tailrace/internal/ops"
	"tailrace/internal/read"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/pipeline/redact"
	"tailrace/source"
)

// Broker reads back what a sink has published.
type Broker interface {
	Read(ctx context.Context, opts read.Options, handle func(message.Message) error) error
	Retention(ctx context.Context, ns event.Namespace) (read.Retention, error)
}

// Verifier makes one comparison, and its repair.
type Verifier struct {
	// Collection is the rules that the sink applies to the collection. View and Routes are that sink's too.
	Collection rules.Collection
	View       *rules.View
	Routes     route.Settings
	Keys       seal.Keyring
	Oplog      *source.Oplog
	Documents  *source.Documents
	Client     ops.Client
	Broker     Broker
	// Sink is the name of Broker's sink.
	Sink string
	// Form is that of the collection's messages.
	Form encode.Form
	// Tombstones says that the sink writes them. Its topic is then also a table of the last value of each key, from
	// which no marker removes anything. Table says that the sink surely keeps it as one, and so removes those keys.
	Tombstones, Table bool
	// Wait is how long the pipeline is given to publish the writes in flight.
	Wait time.Duration

	// named has the keys of the first suspects, by hash. A ledger has only the hashes.
	named    map[uint64]documentName
	redactor *redact.Redactor
	places   places
}

// maxNamed bounds the missing and stale documents that are repaired one by one, and the extra ones that can be shown.
const maxNamed = 2500

// documentName is a suspect's key as consumers see it, and its _id as a repair needs it. Either can be missing.
type documentName struct {
	key json.RawMessage
	id  bsoncore.Value
}

// newDocumentName leaves out an _id that is too large for the record.
func newDocumentName(key documentKey, id bsoncore.Value) documentName {
	name := documentName{key: key.shown()}
	if len(id.Data) <= maxQueuedBytes {
		name.id = bsoncore.Value{Type: id.Type, Data: slices.Clone(id.Data)}
	}
	return name
}

// Run makes the comparison. It changes nothing.
func (v *Verifier) Run(ctx context.Context) (*Report, error) {
	v.named = map[uint64]documentName{}
	v.redactor = redact.New(v.Collection.Redaction, v.Keys.NewMAC())
	v.places = newPlaces(v.Routes, v.Collection)
	report := &Report{
		Collection: v.Collection.Namespace.String(),
		Sink:       v.Sink,
		Notes:      []string{},
		Examples:   []Example{},
	}

	ledger, err := v.readLedger(ctx, keepAll)
	if err != nil {
		return nil, err
	}
	scanner := scanner{
		namespace: v.Collection.Namespace,
		oplog:     v.Oplog,
		documents: v.Documents,
		redactor:  redact.NewChain(v.View, v.Collection.Namespace, v.Keys),
		places:    v.places,
		mode:      v.mode(),
		content:   v.renderer(),
	}
	scannedUntil, err := scanner.scan(ctx, func(document scannedDocument) { v.compare(ledger, document, report) })
	if err != nil {
		return nil, err
	}
	ledger.keepSuspects()
	ledger.forgetRemovedKeys()
	if len(ledger.oldKeys) > 0 {
		report.addUnjudged(len(ledger.oldKeys), excuseOldKey)
	}
	if len(ledger.entries) > 0 {
		if err := v.judge(ctx, ledger, scannedUntil, report); err != nil {
			return nil, err
		}
	}
	if !ledger.hasMessages() && report.Documents == 0 {
		report.Notes = append(report.Notes, "there is neither a document nor a message; is the name right?")
	}
	report.conclude()
	return report, nil
}

// keepFunc says whether a ledger should have the document that a message is about.
type keepFunc func(m message.Message, key documentKey, hash uint64) bool

func keepAll(message.Message, documentKey, uint64) bool { return true }

// readLedger builds a ledger from all of the collection's messages.
func (v *Verifier) readLedger(ctx context.Context, keep keepFunc) (*ledger, error) {
	l := newLedger(v.Tombstones)
	l.markersApart = v.places.manyTopics || !v.Routes.Subjects && (v.Table || v.Form.Format.IsForeign())
	opts := read.Options{
		Filter:     message.Filter{Namespaces: []rules.Pattern{rules.PatternOf(v.Collection.Namespace.String())}},
		FromStart:  true,
		EachCopy:   true,
		Tombstones: v.Tombstones,
	}
	err := v.Broker.Read(ctx, opts, func(m message.Message) error { return v.apply(l, m, keep) })
	return l, errors.Join(err, ctx.Err())
}

// apply does to a ledger what a consumer would do to its copy.
func (v *Verifier) apply(l *ledger, m message.Message, keep keepFunc) error {
	if m.IsTombstone() {
		l.tombstones[v.recordKeyOf(m)] = m.ClusterTime()
		return nil
	}
	asJSON := m
	if m.ContentType == wire.ContentBSON {
		asJSON.Body, _ = extjson.AppendDocument(nil, m.Body, v.mode()) // Decode reports a failure
		asJSON.ContentType = wire.ContentJSON
	}
	change, err := asJSON.Decode()
	if err != nil {
		return unverifiable(m, err)
	}
	if v.places.interleaved {
		m.Partition = 0 // the orders decide
	}
	l.notePartition(m.Partition)
	if m.Op.WholeCollection() {
		l.applyMarker(m, change)
		return nil
	}
	if change.Key == nil {
		return nil
	}
	key, err := v.keyOfMessage(m, change)
	if err != nil {
		return unverifiable(m, errors.New("its key is malformed")) // the parser's own error could quote it
	}
	key, hash := v.identify(key)
	hash += v.places.of(m.Destination)
	if !keep(m, key, hash) {
		return nil
	}
	if isNewest := l.noteOrder(hash, m.Order); !isNewest && v.places.interleaved {
		return nil
	}
	e := entry{at: m.ClusterTime()}
	if l.byKey {
		e.recordKey = v.recordKeyOf(m)
	}
	content, hasDocument := contentOf(m, change)
	switch {
	case m.Op.Removes():
		e.state = absent
	case hasDocument || v.Collection.Redaction.KeysOnly || m.Unresolved != nil:
		e.state = whole
		e.digest = digestOf(content)
	default:
		e.state = deltaOnly
	}
	l.put(hash, m.Partition, e)
	return nil
}

func (v *Verifier) recordKeyOf(m message.Message) uint32 {
	return digestOf(m.Key) + uint32(v.places.of(m.Destination))
}

func unverifiable(m message.Message, err error) error {
	return fault.Fatalf("the message %s cannot be verified: %v", m.ID, err).Fixf("verify another sink, with --sink")
}

// compare marks a document of the collection in the ledger, as settled or as a suspect.
func (v *Verifier) compare(l *ledger, document scannedDocument, report *Report) {
	report.Documents++
	key, hash := v.identify(document.key)
	hash += document.place
	e := l.get(hash)
	switch metBefore := l.entries[hash].finding != none; {
	case metBefore:
		report.addSharedKey(key.shown())
		e.finding = settled // no message can make the key right for both
	case e.state == absent:
		e.finding = missing
	case e.state == deltaOnly:
		report.deltaOnly++
		e.finding = settled
	case e.digest != document.digest:
		e.finding = stale
	default:
		e.finding = settled
	}
	l.entries[hash] = e
	if e.finding != settled && len(v.named) < maxNamed {
		v.named[hash] = newDocumentName(key, bsoncore.Document(document.rawKey).Lookup("_id"))
	}
}
