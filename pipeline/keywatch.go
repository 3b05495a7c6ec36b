package pipeline

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/pipeline/transform"
)

// keyWatch notices a refined shard key on a MongoDB that sends no event for it. Refining adds fields to the shard key,
// so it shows as a documentKey with a field that no earlier key of the collection had. The catalog would not do: it has
// the shard key of now, where the stream may be hours behind.
//
// The fields seen so far are in the record, as a key can be refined while no instance runs. A new field and its gap are
// stored in one write, before the message goes, so a crash keeps both or neither. Only keys with more than _id take
// room there: a collection that has been published and has no entry has had no others.
//
// A nil keyWatch notices nothing.
type keyWatch struct {
	rules     *rules.Set
	record    func() *checkpoint.Record
	published *publishedCollections
	pending   *pendingWrites
}

// note takes each event and row before publishedCollections does. isSent says that it becomes a message.
func (w *keyWatch) note(result *transform.Result, isSent bool) {
	if w == nil {
		return
	}
	change := &result.Change
	at := change.Position.StartOfTime()
	switch {
	case change.Op == event.Rekey:
		w.replace(change.Namespace, at, &checkpoint.KeyFields{Since: at})
	case change.Op == event.Drop:
		w.replace(change.Namespace, at, nil)
	case change.Op == event.Rename:
		w.replace(change.Namespace, at, nil)
		w.replace(change.RenamedTo, at, nil)
	case isSent && result.Key != nil && w.rules.Key.For(change.Namespace) == rules.WholeKey:
		w.noteKey(change.Namespace, at, result.Key)
	}
}

// replace ignores an event that is being read again, as the entry then tells of later keys.
func (w *keyWatch) replace(ns event.Namespace, at event.Position, next *checkpoint.KeyFields) {
	known := w.entry(ns)
	if known == nil && next != nil || known != nil && known.Since.Compare(at) < 0 {
		w.pending.setKeyFields(ns, next)
	}
}

func (w *keyWatch) noteKey(ns event.Namespace, at event.Position, key bsoncore.Document) {
	names, hadKeys := []string{"_id"}, false
	known := w.entry(ns)
	switch {
	case known == nil:
		hadKeys = w.published.has(ns) || w.record().Published.Full()
	case at.Compare(known.Since) < 0:
		return
	case len(known.Names) > 0:
		names = slices.Clip(known.Names)
		hadKeys = true
	}
	before := len(names)
	for element := range rawbson.Elements(rawbson.Fields(key)) {
		if !slices.Contains(names, element.Key()) {
			names = append(names, element.Key())
		}
	}
	hasNewField := len(names) > before
	isFirstAfterRekey := known != nil && !hadKeys
	if hasNewField || isFirstAfterRekey {
		w.pending.setKeyFields(ns, &checkpoint.KeyFields{Names: names, Since: at})
	}
	if hasNewField && hadKeys {
		// It is for every sink, as those on another cursor will find the field known.
		w.pending.noteGap(gapKind{reason: checkpoint.KeyChanged, namespace: ns}, at)
	}
}

func (w *keyWatch) entry(ns event.Namespace) *checkpoint.KeyFields {
	name := ns.String()
	if fields, changed := w.pending.keyFields[name]; changed {
		return fields
	}
	if fields, stored := w.record().KeyFields[name]; stored {
		return &fields
	}
	return nil
}
