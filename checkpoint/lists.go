package checkpoint

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"tailrace/internal/rules"
)

// longList is how many entries a list may have and still be stored in its place in the record.
const longList = 16

// lists is the parts of a record that grow with the number of collections.
//
// They are stored compressed, as they mostly repeat the same names, and apart from the rest, as they seldom change. A
// snapshot writes the record twice for each collection. If each write had every collection's name, the bytes written
// would grow with the square of their number.
type lists struct {
	// Selections is keyed as in Record.selections.
	Selections map[string]rules.Selection `json:"selections,omitempty"`
	Views      map[string]View            `json:"views,omitempty"`
	Published  []string                   `json:"published,omitempty"`
	KeyFields  map[string]KeyFields       `json:"keyFields,omitempty"`
}

// selections returns each place in the record that holds one.
func (r *Record) selections() map[string]*rules.Selection {
	places := map[string]*rules.Selection{"watched": &r.Watched}
	for i := range r.Snapshots {
		job := &r.Snapshots[i]
		places[job.ID+".select"] = &job.Select
		places[job.ID+".except"] = &job.Except
	}
	return places
}

// takeLists moves the long lists out of the record.
func (r *Record) takeLists() lists {
	taken := lists{Selections: map[string]rules.Selection{}}
	for key, place := range r.selections() {
		if len(place.Include)+len(place.Exclude)+len(place.Within)+len(place.Only) > longList {
			taken.Selections[key] = *place
			*place = rules.Selection{}
		}
	}
	taken.Views = r.Views
	r.Views = nil
	taken.Published = r.Published.Sorted
	r.Published.Sorted = nil
	taken.KeyFields = r.KeyFields
	r.KeyFields = nil
	return taken
}

// putLists undoes takeLists.
func (r *Record) putLists(l lists) {
	for key, place := range r.selections() {
		if selection, taken := l.Selections[key]; taken {
			*place = selection
		}
	}
	r.Views = l.Views
	r.Published.Sorted = l.Published
	r.KeyFields = l.KeyFields
}

func (l lists) equal(other lists) bool {
	return maps.EqualFunc(l.Selections, other.Selections, rules.Selection.Equal) &&
		maps.EqualFunc(l.Views, other.Views, View.equal) && slices.Equal(l.Published, other.Published) &&
		maps.EqualFunc(l.KeyFields, other.KeyFields, KeyFields.equal)
}

// listsCodec turns lists into text and back. It remembers the last of them, which the next are nearly always equal to.
// No lists are the empty text.
type listsCodec struct {
	lists lists
	text  string
}

func (c *listsCodec) encode(l lists) (string, error) {
	if l.equal(lists{}) {
		return "", nil
	}
	if l.equal(c.lists) {
		return c.text, nil
	}
	var packed bytes.Buffer
	writer, err := zstd.NewWriter(&packed,
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2<<20), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return "", err
	}
	if err := errors.Join(json.NewEncoder(writer).Encode(l), writer.Close()); err != nil {
		return "", err
	}
	*c = listsCodec{lists: l, text: base64.StdEncoding.EncodeToString(packed.Bytes())}
	return c.text, nil
}

func (c *listsCodec) decode(text string) (l lists, err error) {
	if text == "" {
		return lists{}, nil
	}
	if text == c.text {
		return c.lists, nil
	}
	packed := base64.NewDecoder(base64.StdEncoding, strings.NewReader(text))
	reader, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return lists{}, err
	}
	defer reader.Close()
	if err := json.NewDecoder(reader).Decode(&l); err != nil {
		return lists{}, err
	}
	*c = listsCodec{lists: l, text: text}
	return l, nil
}

// listsMember begins the last member of a stored value, if it has lists.
const listsMember = `,"lists":"`

// SplitValue is for a Store that can leave part of a value unwritten. It returns a JSON document that changes with
// each write, and a text that seldom does.
func SplitValue(value []byte) (head []byte, tail string) {
	at := bytes.LastIndex(value, []byte(listsMember))
	if at < 0 || !bytes.HasSuffix(value[at+len(listsMember):], []byte(`"}`)) {
		return value, ""
	}
	return append(slices.Clip(value[:at]), '}'), string(value[at+len(listsMember) : len(value)-len(`"}`)])
}

// JoinValue undoes SplitValue.
func JoinValue(head []byte, tail string) []byte {
	if tail == "" {
		return head
	}
	return slices.Concat(bytes.TrimSuffix(head, []byte("}")), []byte(listsMember+tail+`"}`))
}
