package encode

import (
	"time"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
)

// cloudEventsEncoder writes a CloudEvents 1.0 event in the structured JSON format, whose data is the change in
// JSON.
type cloudEventsEncoder struct {
	origin string
	mode   extjson.Mode
}

func (cloudEventsEncoder) Traits() Traits { return Traits{ContentType: wire.ContentCloudEvents} }

func (e cloudEventsEncoder) WriteBody(w *extjson.Writer, change *event.Change) {
	at := change.Position.Time.Wall()
	if _, wall, _ := rawbson.Cut(change.Fields, "wallTime"); wall.Type != 0 {
		at, _ = wall.TimeOK()
	}
	db := wire.SubjectToken(change.Namespace.DB)
	collection := wire.SubjectToken(change.Namespace.Collection)
	// None of these needs an escape in JSON or in a URI.
	for _, part := range []string{
		`{"specversion":"1.0","id":"`, change.ID,
		`","source":"/`, e.origin, "/", db, "/", collection,
		`","type":"tailrace.mongodb.`, string(change.Op),
		`","time":"`,
	} {
		w.Raw(part)
	}
	var scratch [len(time.RFC3339Nano)]byte
	w.Bytes(at.UTC().AppendFormat(scratch[:0], time.RFC3339Nano))
	w.Raw(`","datacontenttype":"application/json","data":`)
	jsonEncoder{mode: e.mode}.WriteBody(w, change)
	w.Raw("}")
}

func (cloudEventsEncoder) AppendKey(dst []byte, change *event.Change, options KeyOptions) ([]byte, error) {
	return appendKey(dst, change, options, canonicalKey)
}
