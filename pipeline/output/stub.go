package output

import (
	"cmp"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// TooLarge is what to do with a message that the broker would refuse.
type TooLarge string

const (
	// Reference stores the message beside the stream, and publishes a stub.
	Reference TooLarge = "reference"
	// Stop is a fatal error.
	Stop TooLarge = "stop"
)

// For returns what applies to a format. Other people's programs would take a stub for a change, or even for a delete.
func (t TooLarge) For(format wire.Format) TooLarge {
	if format.IsForeign() {
		return cmp.Or(t, Stop)
	}
	return cmp.Or(t, Reference)
}

// stubOmissions are the fields that a stub leaves out. They are tried in turn, as a document's key can be too large
// itself.
var stubOmissions = [][]string{
	{"fullDocument", "fullDocumentBeforeChange", "updateDescription"},
	{"fullDocument", "fullDocumentBeforeChange", "updateDescription", "documentKey", "changedFields", "collections"},
}

// objectOverhead is about what a sink.Object takes beside its body.
const objectOverhead = 512

// stubOf returns a body of at most room bytes that refers to a large one.
func stubOf(large *sink.Object, encoder encode.Encoder, change event.Change, ref wire.Ref, room int) ([]byte, error) {
	ref.Name = large.Name
	ref.SHA256 = large.Name
	ref.Bytes = int64(large.Size())
	refDocument, err := bson.Marshal(ref)
	if err != nil {
		return nil, err
	}
	fields := change.Fields
	for _, omitted := range stubOmissions {
		change.Fields = bsoncore.AppendDocumentElement(rawbson.Without(fields, omitted...), wire.RefField, refDocument)
		stub := limitedBuffer{limit: room}
		err := writeBody(&stub, encoder, &change)
		if err == nil {
			return stub.bytes, nil
		}
		if !errors.Is(err, errNoRoom) {
			return nil, unencodable(&change, err)
		}
	}
	return nil, tooLarge(&change, large.Size(), room).
		Fixf("raise the broker's limit on message size to 4 KiB or more, so that a reference fits")
}

var errNoRoom = errors.New("no room")

// limitedBuffer refuses to grow past its limit.
type limitedBuffer struct {
	bytes []byte
	limit int
}

func (b *limitedBuffer) Write(piece []byte) (int, error) {
	if len(b.bytes)+len(piece) > b.limit {
		return 0, errNoRoom
	}
	b.bytes = append(b.bytes, piece...)
	return len(piece), nil
}

func tooLarge(change *event.Change, size, room int) fault.Cause {
	return fault.Fatalf("the change %s in %s takes %d bytes, and the broker has room for %d",
		change.ID, change.Namespace, size, max(room, 0))
}
