package avrobson

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
)

// Proposal gathers the types that some documents have at one place. The zero value has seen none.
type Proposal struct {
	// scalars are names of Avro's types, or timestamp, in the order in which they were seen.
	scalars []string
	// items is set once an array has been seen, and isRecord once a document has.
	items    *Proposal
	isRecord bool
	names    []string
	fields   map[string]*Proposal
}

const timestamp = "timestamp-millis"

// Add takes a document. Its error names a field whose type Avro has nothing for.
func (p *Proposal) Add(document bsoncore.Document) error {
	if problem := p.add(bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: document}); problem != nil {
		return problem
	}
	return nil
}

func (p *Proposal) add(v bsoncore.Value) (unsupported *misfit) {
	if v.Type != bsoncore.TypeEmbeddedDocument && v.Type != bsoncore.TypeArray {
		scalar := scalarFor(v)
		if scalar == "" {
			return &misfit{why: fmt.Sprintf("has the type %s, which Avro has nothing for", v.Type)}
		}
		if !slices.Contains(p.scalars, scalar) {
			p.scalars = append(p.scalars, scalar)
		}
		return nil
	}
	if v.Type == bsoncore.TypeArray && p.items == nil {
		p.items = &Proposal{}
	}
	p.isRecord = p.isRecord || v.Type == bsoncore.TypeEmbeddedDocument
	for element := range rawbson.Elements(rawbson.Fields(v.Data)) {
		inner := p.items
		if !utf8.Valid(element.KeyBytes()) {
			unsupported = (&misfit{why: "has a name that is not UTF-8"}).within(element.KeyBytes())
			continue
		}
		if v.Type == bsoncore.TypeEmbeddedDocument {
			inner = p.field(element.Key())
		}
		if found := inner.add(element.Value()); found != nil {
			unsupported = found.within(element.KeyBytes())
		}
	}
	return unsupported
}

func (p *Proposal) field(name string) *Proposal {
	if p.fields[name] == nil {
		if p.fields == nil {
			p.fields = map[string]*Proposal{}
		}
		p.fields[name] = &Proposal{}
		p.names = append(p.names, name)
	}
	return p.fields[name]
}

func scalarFor(v bsoncore.Value) string {
	switch v.Type {
	case bsoncore.TypeNull, bsoncore.TypeUndefined:
		return "null"
	case bsoncore.TypeBoolean:
		return "boolean"
	case bsoncore.TypeInt32, bsoncore.TypeInt64:
		return "long"
	case bsoncore.TypeDouble:
		return "double"
	case bsoncore.TypeDateTime:
		return timestamp
	default:
	}
	if _, isText := extjson.AppendPlainText(nil, v); isText || v.Type == bsoncore.TypeString {
		return "string"
	}
	if v.Type == bsoncore.TypeBinary {
		return "bytes"
	}
	return ""
}

// typeJSON is a type in Avro's JSON, other than a union. One that has only a Type is written as that name.
type typeJSON struct {
	Type    string       `json:"type"`
	Name    string       `json:"name,omitempty"`
	Logical string       `json:"logicalType,omitempty"`
	Items   []typeJSON   `json:"items,omitempty"`
	Fields  *[]fieldJSON `json:"fields,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (t typeJSON) MarshalJSON() ([]byte, error) {
	if t.Logical == "" && t.Items == nil && t.Fields == nil {
		return json.Marshal(t.Type)
	}
	type inFull typeJSON
	return json.Marshal(inFull(t))
}

type fieldJSON struct {
	Name      string     `json:"name"`
	InMongoDB *string    `json:"mongodb,omitempty"`
	Type      []typeJSON `json:"type"`
	Default   *struct{}  `json:"default"`
}

// Schema returns a record that fits the documents. Every field may be null or missing, as no sample shows otherwise.
func (p *Proposal) Schema(name string) (json.RawMessage, error) {
	return json.Marshal(p.record(Name(name)+"_document", map[string]bool{}))
}

// record returns the record type of the documents seen here. records has the names that other records have taken.
func (p *Proposal) record(name string, records map[string]bool) typeJSON {
	name = unused(name, records)
	fields, taken := []fieldJSON{}, map[string]bool{}
	for _, inMongoDB := range p.names {
		f := fieldJSON{Name: unused(Name(inMongoDB), taken)}
		if f.Name != inMongoDB {
			f.InMongoDB = &inMongoDB
		}
		f.Type = p.fields[inMongoDB].union(name+"_"+f.Name, records)
		fields = append(fields, f)
	}
	return typeJSON{Type: "record", Name: name, Fields: &fields}
}

func (p *Proposal) union(name string, records map[string]bool) []typeJSON {
	has := func(scalar string) bool { return slices.Contains(p.scalars, scalar) }
	branches := []typeJSON{{Type: "null"}}
	for _, scalar := range p.scalars {
		switch {
		case scalar == "null":
		case scalar != timestamp:
			branches = append(branches, typeJSON{Type: scalar})
		case !has("long"):
			branches = append(branches, typeJSON{Type: "long", Logical: timestamp})
		case !has("string"):
			branches = append(branches, typeJSON{Type: "string"}) // a union can have only one long
		}
	}
	if p.items != nil {
		branches = append(branches, typeJSON{Type: "array", Items: p.items.union(name, records)})
	}
	if p.isRecord {
		branches = append(branches, p.record(name, records))
	}
	return branches
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_]`)

// Name returns a text as a name that Avro allows.
func Name(text string) string {
	name := notInName.ReplaceAllString(text, "_")
	if name == "" || name[0] >= '0' && name[0] <= '9' {
		return "_" + name
	}
	return name
}

func unused(wanted string, taken map[string]bool) string {
	name := wanted
	for n := 2; taken[name]; n++ {
		name = wanted + "_" + strconv.Itoa(n)
	}
	taken[name] = true
	return name
}
