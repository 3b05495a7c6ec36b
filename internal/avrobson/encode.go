package avrobson

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
)

// misfit says which field does not fit, and why. It never has a value.
type misfit struct {
	// path is empty for the value at hand.
	path []string
	why  string
}

func (m *misfit) Error() string {
	return fmt.Sprintf("the field %.200q %s", strings.Join(m.path, "."), m.why)
}

func (m *misfit) within(name []byte) *misfit {
	return &misfit{path: slices.Insert(m.path, 0, string(name)), why: m.why}
}

var nullValue = bsoncore.Value{Type: bsoncore.TypeNull}

// Append appends a document in Avro's binary encoding.
func (s *Schema) Append(dst []byte, document bsoncore.Document) ([]byte, error) {
	dst, problem := s.root.appendRecord(dst, document)
	if problem != nil {
		return nil, problem
	}
	return dst, nil
}

// AppendLong appends an int or a long.
func AppendLong(dst []byte, n int64) []byte { return binary.AppendVarint(dst, n) }

// AppendBytes appends bytes, or a string that is known to be UTF-8.
func AppendBytes(dst, data []byte) []byte { return append(AppendLong(dst, int64(len(data))), data...) }

// AppendString replaces what is not UTF-8, as JSON does.
func AppendString(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte(string(utf8.RuneError)))
	}
	return AppendBytes(dst, text)
}

func (n *node) append(dst []byte, v bsoncore.Value) ([]byte, *misfit) {
	switch {
	case n.kind == union:
		return n.appendUnion(dst, v)
	case n.kind == record && v.Type == bsoncore.TypeEmbeddedDocument:
		return n.appendRecord(dst, v.Data)
	case n.kind == array && v.Type == bsoncore.TypeArray, n.kind == mapKind && v.Type == bsoncore.TypeEmbeddedDocument:
		return n.appendBlock(dst, v.Data)
	}
	if out, fits := n.appendScalar(dst, v); fits {
		return out, nil
	}
	return nil, n.misfitOf(v)
}

func (n *node) misfitOf(v bsoncore.Value) *misfit {
	return &misfit{why: fmt.Sprintf("has a value of the type %s that does not fit the schema's %s", v.Type, n.name)}
}

// appendUnion takes the branch that is made for the value's type, or else the first that can hold the value.
func (n *node) appendUnion(dst []byte, v bsoncore.Value) ([]byte, *misfit) {
	var inner *misfit
	for _, madeForIt := range []bool{true, false} {
		for i, branch := range n.branches {
			if branch.isMadeFor(v.Type) != madeForIt {
				continue
			}
			if !madeForIt {
				if out, fits := branch.appendScalar(AppendLong(dst, int64(i)), v); fits {
					return out, nil
				}
				continue
			}
			out, problem := branch.append(AppendLong(dst, int64(i)), v)
			if problem == nil {
				return out, nil
			}
			if inner == nil && problem.path != nil {
				inner = problem
			}
		}
	}
	if inner != nil {
		return nil, inner
	}
	return nil, n.misfitOf(v)
}

func (n *node) isMadeFor(t bsoncore.Type) bool {
	switch t {
	case bsoncore.TypeNull:
		return n.kind == null
	case bsoncore.TypeString:
		return n.kind == text || n.kind == enum
	case bsoncore.TypeInt32, bsoncore.TypeInt64:
		return (n.kind == int32Kind || n.kind == int64Kind) && n.logical == ""
	case bsoncore.TypeDouble:
		return n.kind == float64Kind
	case bsoncore.TypeDateTime:
		return (n.kind == int32Kind || n.kind == int64Kind) && n.logical != ""
	case bsoncore.TypeDecimal128:
		return n.logical == "decimal"
	case bsoncore.TypeEmbeddedDocument:
		return n.kind == record || n.kind == mapKind
	case bsoncore.TypeArray:
		return n.kind == array
	default:
		return false
	}
}

func (n *node) appendRecord(dst, document []byte) ([]byte, *misfit) {
	var onStack [16]bsoncore.Value
	values := slices.Grow(onStack[:0], len(n.fields))[:len(n.fields)]
	next := 0
	for element := range rawbson.Elements(rawbson.Fields(document)) {
		name := element.KeyBytes()
		// Documents mostly have their fields in the schema's order.
		if next >= len(n.fields) || n.fields[next].name != string(name) {
			var known bool
			next, known = n.indexOf[string(name)]
			if !known {
				return nil, (&misfit{why: "is not in the schema"}).within(name)
			}
		}
		if values[next].Type != 0 {
			return nil, (&misfit{why: "is in the document twice"}).within(name)
		}
		values[next] = valueOf(element, name)
		next++
	}
	for i := range n.fields {
		var problem *misfit
		switch f := &n.fields[i]; {
		case values[i].Type != 0:
			dst, problem = f.schema.append(dst, values[i])
		case f.mayLack:
			dst = append(dst, f.absent...)
		default:
			problem = &misfit{why: "is missing, and the schema gives it no default"}
		}
		if problem != nil {
			return nil, problem.within([]byte(n.fields[i].name))
		}
	}
	return dst, nil
}

// valueOf is Element.Value without a second search for the end of the name.
func valueOf(element bsoncore.Element, name []byte) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.Type(element[0]), Data: element[len(name)+2:]}
}

// appendBlock appends an array or a map.
func (n *node) appendBlock(dst, document []byte) ([]byte, *misfit) {
	var count int64
	for range rawbson.Elements(rawbson.Fields(document)) {
		count++
	}
	if count > 0 {
		dst = AppendLong(dst, count)
	}
	for element := range rawbson.Elements(rawbson.Fields(document)) {
		name := element.KeyBytes()
		if n.kind == mapKind {
			dst = AppendString(dst, name)
		}
		var problem *misfit
		dst, problem = n.inner.append(dst, valueOf(element, name))
		if problem != nil {
			return nil, problem.within(name)
		}
	}
	return AppendLong(dst, 0), nil
}

// appendScalar reports false if the type cannot hold the value exactly.
func (n *node) appendScalar(dst []byte, v bsoncore.Value) ([]byte, bool) {
	if n.logical == "decimal" {
		return n.appendDecimal(dst, v)
	}
	switch n.kind {
	case null:
		return dst, v.Type == bsoncore.TypeNull || v.Type == bsoncore.TypeUndefined
	case boolean:
		return append(dst, v.Data[:min(len(v.Data), 1)]...), v.Type == bsoncore.TypeBoolean
	case int32Kind, int64Kind:
		return n.appendInteger(dst, v)
	case float32Kind, float64Kind:
		return n.appendFloat(dst, v)
	case text:
		if content, ok := rawbson.String(v); ok {
			return AppendString(dst, content), true
		}
		var scratch [48]byte
		content, ok := extjson.AppendPlainText(scratch[:0], v)
		return AppendBytes(dst, content), ok
	case enum:
		symbol, isString := rawbson.String(v)
		index, known := n.indexOf[string(symbol)]
		return AppendLong(dst, int64(index)), isString && known
	case bytesKind:
		_, data, ok := v.BinaryOK()
		return AppendBytes(dst, data), ok
	case fixed:
		_, data, ok := v.BinaryOK()
		return append(dst, data...), ok && len(data) == n.size
	default:
		return dst, false
	}
}
