package pipeline

import (
	"bytes"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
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

// add takes the next event or fragment, and returns the event it completes.
func (a *assembler) add(raw []byte) (whole, bool, error) {
	before, id, fields := rawbson.Cut(rawbson.Fields(raw), "_id")
	if len(before) > 0 { // as in a transaction or a rename
		fields = slices.Concat(before, fields)
	}
	// In a fragment, the numbers precede its share of the event.
	if !bytes.HasPrefix(fields, []byte("\x02operationType\x00")) {
		if before, split, after := rawbson.Cut(fields, "splitEvent"); split.Type == bsoncore.TypeEmbeddedDocument {
			return a.addFragment(id, split.Document(), before, after)
		}
	}
	if a.got > 0 {
		return whole{}, false, fmt.Errorf("a split event ended after %d of %d fragments", a.got, a.total)
	}
	w, err := identify(id, false)
	w.fields = fields
	return w, err == nil, err
}

func (a *assembler) addFragment(id bsoncore.Value, numbers bsoncore.Document, before, after []byte) (w whole, complete bool, err error) {
	fragment, _ := numbers.Lookup("fragment").AsInt64OK()
	total, _ := numbers.Lookup("of").AsInt64OK()
	if fragment != a.got+1 || a.got > 0 && total != a.total {
		return w, false, fmt.Errorf("fragment %d of %d of a split event came after %d of %d", fragment, total, a.got, a.total)
	}
	if fragment == 1 {
		if a.partial, err = identify(id, true); err != nil {
			return w, false, err
		}
	}
	a.got, a.total = fragment, total
	a.partial.fields = append(append(a.partial.fields, before...), after...)
	if a.got < a.total {
		return w, false, nil
	}
	w, *a = a.partial, assembler{}
	return w, true, nil
}

func identify(id bsoncore.Value, split bool) (whole, error) {
	token, _ := id.DocumentOK()
	data, _ := rawbson.String(token.Lookup("_data"))
	at, parsed, err := event.ParseToken(data, split)
	return whole{time: at, token: parsed}, err
}
