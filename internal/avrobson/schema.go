// Package avrobson writes BSON documents in Avro under a user's schema, and proposes a schema for documents.
//
// It never rounds, cuts or leaves out a value: a document that does not fit its schema is an error that names the
// field.
package avrobson

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/avro"
)

// nameProperty is the attribute of a schema's field that has its name in MongoDB, where Avro does not allow that name.
const nameProperty = "mongodb"

// Schema is an Avro record, prepared for encoding. It is safe for concurrent use.
type Schema struct {
	// Text is as a registry takes it.
	Text string
	root *node
}

type kind int

const (
	null kind = iota
	boolean
	int32Kind
	int64Kind
	float32Kind
	float64Kind
	text
	bytesKind
	fixed
	enum
	array
	mapKind
	record
	union
)

var kinds = map[string]kind{
	"null": null, "boolean": boolean, "int": int32Kind, "long": int64Kind, "float": float32Kind, "double": float64Kind,
	"string": text, "bytes": bytesKind, "fixed": fixed, "enum": enum, "array": array, "map": mapKind,
	"record": record, "error": record, "union": union,
}

// node is one type of a schema.
type node struct {
	kind kind
	// name is for errors.
	name, logical string

	fields []field
	// indexOf has the place of each field, or of each symbol of an enum, by its name in MongoDB.
	indexOf map[string]int
	// inner is the type of an array's items or of a map's values.
	inner                  *node
	branches               []*node
	size, precision, scale int
}

type field struct {
	name   string
	schema *node
	// absent is the encoding for a document that lacks the field, if it may.
	absent  []byte
	mayLack bool
}

// Parse reads a schema in Avro's JSON.
func Parse(schemaText string) (*Schema, error) {
	parsed, err := avro.Parse(schemaText)
	if err != nil {
		return nil, err
	}
	root, err := compiler{}.compile(parsed.Root())
	if err != nil {
		return nil, err
	}
	if root.kind != record {
		return nil, errors.New("want a record, as a document is one")
	}
	return &Schema{Text: schemaText, root: root}, nil
}

// compiler has the named types so far, by their full names and by their short ones.
type compiler map[string]*node

func (c compiler) compile(from *avro.SchemaNode) (n *node, err error) {
	k, isBuiltIn := kinds[from.Type]
	if !isBuiltIn {
		if c[from.Type] == nil {
			return nil, fmt.Errorf("the type %s is unknown", from.Type)
		}
		return c[from.Type], nil
	}
	n = &node{kind: k, size: from.Size, precision: from.Precision, scale: from.Scale, indexOf: map[string]int{}}
	if from.OkLogicalType() {
		n.logical = from.LogicalType
	}
	n.name = cmp.Or(n.logical, from.Type)
	if k == record || k == enum || k == fixed {
		c[from.Name] = n
		c[from.Namespace+"."+from.Name] = n
	}
	switch k {
	case enum:
		for i, symbol := range from.Symbols {
			n.indexOf[symbol] = i
		}
	case array:
		n.inner, err = c.compile(from.Items)
	case mapKind:
		n.inner, err = c.compile(from.Values)
	case union:
		err = c.addBranches(n, from.Branches)
	case record:
		err = c.addFields(n, from.Fields)
	default:
	}
	return n, err
}

func (c compiler) addBranches(n *node, branches []avro.SchemaNode) error {
	for i := range branches {
		branch, err := c.compile(&branches[i])
		if err != nil {
			return err
		}
		if i == 0 {
			n.name = branch.name
		} else {
			n.name += " or " + branch.name
		}
		n.branches = append(n.branches, branch)
	}
	return nil
}

func (c compiler) addFields(n *node, fields []avro.SchemaField) (err error) {
	for i := range fields {
		from := &fields[i]
		f := field{name: from.Name}
		if inMongoDB, differs := from.Props[nameProperty].(string); differs {
			f.name = inMongoDB
		}
		if _, taken := n.indexOf[f.name]; taken {
			return fmt.Errorf("two fields stand for %q", f.name)
		}
		f.schema, err = c.compile(&from.Type)
		if err != nil {
			return err
		}
		if from.HasDefault {
			f.mayLack = true
			f.absent, err = encodeDefault(from)
			if err != nil {
				return fmt.Errorf("the default of %s: %w", from.Name, err)
			}
		} else {
			var problem *misfit
			f.absent, problem = f.schema.append(nil, nullValue)
			f.mayLack = problem == nil
		}
		n.indexOf[f.name] = i
		n.fields = append(n.fields, f)
	}
	return nil
}

func encodeDefault(f *avro.SchemaField) ([]byte, error) {
	schema, err := f.Type.Schema()
	if err != nil {
		return nil, err
	}
	return schema.Encode(f.Default)
}
