package pipeline

import (
	"bytes"
	"errors"
	"fmt"
	"iter"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
)

// whole is a complete event, with its _id taken off.
type whole struct {
	time   event.Time
	token  event.Token
	fields []byte
}

// assembler joins the fragments of split events. Nothing leaves it before an
// event is complete, so no position can lie inside one.
type assembler struct {
	partial    whole
	got, total int64
}

var errNoToken = errors.New("MongoDB sent an event without a resume token")

// add takes the next event or fragment, and returns the event it completes.
// An unsplit event's fields still refer to raw.
func (a *assembler) add(raw []byte) (whole, bool, error) {
	id, fields, ok := bsoncore.ReadElement(raw[4 : len(raw)-1])
	if !ok || string(id.KeyBytes()) != "_id" {
		return whole{}, false, errNoToken
	}
	numbers := splitEventOf(fields)
	if numbers == nil {
		if a.got > 0 {
			return whole{}, false, fmt.Errorf("a split event ended after %d of %d fragments", a.got, a.total)
		}
		w, err := identify(id, false)
		w.fields = fields
		return w, err == nil, err
	}
	fragment, _ := numbers.Lookup("fragment").AsInt64OK()
	total, _ := numbers.Lookup("of").AsInt64OK()
	if fragment != a.got+1 || a.got > 0 && total != a.total {
		return whole{}, false, fmt.Errorf("fragment %d of %d of a split event came after %d of %d", fragment, total, a.got, a.total)
	}
	if fragment == 1 {
		var err error
		if a.partial, err = identify(id, true); err != nil {
			return whole{}, false, err
		}
	}
	a.got, a.total = fragment, total
	_, share, _ := bsoncore.ReadElement(fields)
	a.partial.fields = append(a.partial.fields, share...)
	if a.got < a.total {
		return whole{}, false, nil
	}
	w := a.partial
	*a = assembler{}
	return w, true, nil
}

// splitEventOf returns a fragment's numbers, which precede its share of the
// event, or nil for a whole event.
func splitEventOf(fields []byte) bsoncore.Document {
	if first, _, ok := bsoncore.ReadElement(fields); ok && string(first.KeyBytes()) == "splitEvent" {
		numbers, _ := first.Value().DocumentOK()
		return numbers
	}
	return nil
}

func identify(id bsoncore.Element, split bool) (whole, error) {
	token, _ := id.Value().DocumentOK()
	data, ok := stringBytes(token.Lookup("_data"))
	if !ok {
		return whole{}, errNoToken
	}
	at, parsed, err := event.ParseToken(data, split)
	return whole{time: at, token: parsed}, err
}

// stringBytes reads a BSON string without copying it.
func stringBytes(v bsoncore.Value) ([]byte, bool) {
	if v.Type != bsoncore.TypeString || len(v.Data) < 5 {
		return nil, false
	}
	return bytes.TrimSuffix(v.Data[4:], []byte{0}), true
}

// elements walks BSON elements that are laid end to end.
func elements(fields []byte) iter.Seq[bsoncore.Element] {
	return func(yield func(bsoncore.Element) bool) {
		for {
			element, rest, ok := bsoncore.ReadElement(fields)
			if !ok || !yield(element) {
				return
			}
			fields = rest
		}
	}
}
