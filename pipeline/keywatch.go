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
// stored in one write, before the message goes, so a crash keeps both or neither.
//
// A nil keyWatch notices nothing.
type keyWatch struct {
	rules   *rules.Set
	record  func() *checkpoint.Record
	pending *pendingWrites
}

// noteEvent takes each event, whether or not it is published.
func (w *keyWatch) noteEvent(result *transform.Result) {
	if w == nil {
		return
	}
	change := &result.Change
	switch {
	case change.Op == event.Rekey || change.Op == event.Drop:
		w.forget(change.Namespace, change.Position)
	case change.Op == event.Rename:
		w.forget(change.Namespace, change.Position)
		w.forget(change.RenamedTo, change.Position)
	case result.Publish:
		w.noteKey(change, result.Key, fromOplog)
	}
}

// noteRow takes each row that is published.
func (w *keyWatch) noteRow(row *transform.Result) {
	if w != nil {
		w.noteKey(&row.Change, row.Key, fromSnapshot)
	}
}

// forget ignores an event that is being read again, as the entry then tells of later keys.
func (w *keyWatch) forget(ns event.Namespace, at event.Position) {
	known := w.entry(ns)
	if known != nil && known.Since.Compare(at) < 0 {
		w.pending.setKeyFields(ns, nil)
	}
}

func (w *keyWatch) noteKey(change *event.Change, key bsoncore.Document, from origin) {
	ns := change.Namespace
	if key == nil || w.rules.Key.For(ns) != rules.WholeKey {
		return
	}
	at := change.Position.StartOfTime()
	var fields checkpoint.KeyFields
	switch known := w.entry(ns); {
	case known == nil:
	case at.Compare(known.Since) < 0:
		return // it is being read again
	case at.Time < known.Since.Time:
		// The stream has started over from before these fields were seen, so it may pass the refinement once more.
	default:
		fields = *known
	}

	// A row's key comes from the catalog, and can show a field before the stream has reached the refinement. Changes
	// with the old keys may then follow the row, so rows do not vouch for a field once there have been changes.
	var earlier []string
	own := &fields.OfChanges
	switch {
	case from == fromSnapshot:
		earlier = slices.Concat(fields.OfChanges, fields.OfRows)
		own = &fields.OfRows
	case len(fields.OfChanges) > 0:
		earlier = fields.OfChanges
	default:
		earlier = fields.OfRows
	}
	if len(earlier) > 0 && len(fieldsBeyond(earlier, key)) > 0 {
		// It is for every sink, as those on another cursor will find the field known.
		w.pending.noteGap(gapKind{reason: checkpoint.KeyChanged, namespace: ns}, at)
	}
	if added := fieldsBeyond(*own, key); len(added) > 0 {
		*own = slices.Concat(*own, added)
		fields.Since = at
		w.pending.setKeyFields(ns, &fields)
	}
}

// fieldsBeyond returns the fields of a key that are not among some.
func fieldsBeyond(known []string, key bsoncore.Document) (added []string) {
	for element := range rawbson.Elements(rawbson.Fields(key)) {
		if !slices.Contains(known, element.Key()) {
			added = append(added, element.Key())
		}
	}
	return added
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
