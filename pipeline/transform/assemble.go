package transform

import (
	"bytes"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
)

// wholeEvent is a complete event, with its resume token taken out of its fields.
type wholeEvent struct {
	time   event.Time
	token  event.Token
	fields []byte
	// split says that it was joined from fragments.
	split bool
}

// assembler joins the fragments in which MongoDB sends an event over 16 MB.
//
// Nothing leaves it before an event is complete, so no position can lie inside one. That matters because the same
// event can split differently when it is read again. Resuming after its second fragment could then skip fields, or
// join the halves of two different lookups.
type assembler struct {
	partial         wholeEvent
	received, total int64
}

// add takes the next event or fragment, and returns the event that it completes.
func (a *assembler) add(raw []byte) (whole wholeEvent, complete bool, err error) {
	before, id, fields := rawbson.Cut(rawbson.Fields(raw), "_id")
	if len(before) > 0 { // _id is not the first field in a transaction or a rename
		fields = slices.Concat(before, fields)
	}
	// A fragment has its numbers before its share of the event, so one that starts with the operation is whole.
	if !bytes.HasPrefix(fields, []byte("\x02operationType\x00")) {
		before, numbers, after := rawbson.Cut(fields, "splitEvent")
		if numbers.Type == bsoncore.TypeEmbeddedDocument {
			return a.addFragment(id, numbers.Document(), before, after)
		}
	}
	if a.received > 0 {
		return whole, false, fmt.Errorf("a split event ended after %d of %d fragments", a.received, a.total)
	}
	whole.fields = fields
	whole.time, whole.token, err = parseResumeToken(id, false)
	return whole, err == nil, err
}

func (a *assembler) addFragment(
	id bsoncore.Value, numbers bsoncore.Document, before, after []byte,
) (whole wholeEvent, complete bool, err error) {
	fragment, _ := numbers.Lookup("fragment").AsInt64OK()
	total, _ := numbers.Lookup("of").AsInt64OK()
	inStep := fragment == a.received+1 && (a.received == 0 || total == a.total)
	if !inStep {
		return whole, false, fmt.Errorf("fragment %d of %d of a split event came after %d of %d",
			fragment, total, a.received, a.total)
	}
	if fragment == 1 {
		a.partial = wholeEvent{split: true}
		a.partial.time, a.partial.token, err = parseResumeToken(id, true)
		if err != nil {
			return whole, false, err
		}
	}
	a.received = fragment
	a.total = total
	a.partial.fields = append(a.partial.fields, before...)
	a.partial.fields = append(a.partial.fields, after...)
	if a.received < a.total {
		return whole, false, nil
	}
	whole = a.partial
	*a = assembler{}
	return whole, true, nil
}

func parseResumeToken(id bsoncore.Value, split bool) (event.Time, event.Token, error) {
	token, _ := id.DocumentOK()
	data, _ := rawbson.String(token.Lookup("_data"))
	return event.ParseToken(data, split)
}
