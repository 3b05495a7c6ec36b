package realtime

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tailrace/internal/message"
)

// filter is a MongoDB query, or a part of one.
type filter struct {
	operator string
	// parts are those of $and and $or. Any other operator has a path and values.
	parts  []filter
	path   string
	values []message.Value
}

// These bound the work that a filter makes for each event.
const (
	maxConditions = 32
	maxValues     = 1024
	maxDepth      = 8
)

// parseFilter reads one in JSON. Unlike in MongoDB, a bare list stands for $in.
func parseFilter(text string) (filter, error) {
	value, err := message.ParseValue([]byte(text))
	if err != nil {
		return filter{}, err
	}
	var p filterParser
	f, err := p.query(value, 0)
	if p.conditions > maxConditions || p.values > maxValues {
		return f, fmt.Errorf("it can have %d conditions, and %d values", maxConditions, maxValues)
	}
	return f, err
}

// filterParser counts what it has read.
type filterParser struct{ conditions, values int }

func (p *filterParser) query(value message.Value, depth int) (filter, error) {
	all := filter{operator: "$and"}
	document, isDocument := value.(message.Document)
	if !isDocument {
		return all, errors.New(`want an object such as {"status": "open"}`)
	}
	for _, name := range slices.Sorted(maps.Keys(document)) {
		parse := p.field
		if strings.HasPrefix(name, "$") {
			parse = func(name string, value message.Value) (filter, error) { return p.junction(name, value, depth+1) }
		}
		part, err := parse(name, document[name])
		if err != nil {
			return all, err
		}
		all.parts = append(all.parts, part)
	}
	return all, nil
}

func (p *filterParser) junction(operator string, value message.Value, depth int) (filter, error) {
	f := filter{operator: operator}
	queries, _ := value.([]message.Value)
	switch {
	case operator != "$and" && operator != "$or":
		return f, fmt.Errorf("%q is not supported here; want a path, $and or $or", operator)
	case len(queries) == 0:
		return f, fmt.Errorf("%s needs a list of one query or more", operator)
	case depth > maxDepth:
		return f, fmt.Errorf("$and and $or can be %d deep", maxDepth)
	}
	for _, query := range queries {
		part, err := p.query(query, depth)
		if err != nil {
			return f, err
		}
		if len(part.parts) == 0 {
			p.conditions++
		}
		f.parts = append(f.parts, part)
	}
	return f, nil
}

func (p *filterParser) field(path string, value message.Value) (filter, error) {
	all := filter{operator: "$and"}
	if slices.Contains(strings.Split(path, "."), "") {
		return all, fmt.Errorf("%q is not a path", path)
	}
	operators, isDocument := value.(message.Document)
	if _, isList := value.([]message.Value); isList {
		operators = message.Document{"$in": value}
	} else if !isDocument || len(operators) == 0 {
		operators = message.Document{"$eq": value}
	}
	for _, operator := range slices.Sorted(maps.Keys(operators)) {
		values, err := p.operands(operator, operators[operator])
		if err != nil {
			return all, fmt.Errorf("%q: %w", path, err)
		}
		p.conditions++
		all.parts = append(all.parts, filter{operator: operator, path: path, values: values})
	}
	return all, nil
}

var errNotPlain = errors.New("want a string, number, boolean, date, ObjectId, UUID or null; " +
	"to test within a document, use a dotted path")

func (p *filterParser) operands(operator string, value message.Value) ([]message.Value, error) {
	values := []message.Value{value}
	list, isList := value.([]message.Value)
	switch operator {
	case "$exists":
		if !isPlain(value) {
			return nil, errors.New("$exists needs true or false")
		}
		return []message.Value{value != nil && value != false && !equal(value, int64(0))}, nil
	case "$in", "$nin":
		if !isList {
			return nil, fmt.Errorf("%s needs a list", operator)
		}
		values = list
	case "$gt", "$gte", "$lt", "$lte":
		if isList {
			return nil, errNotPlain
		}
	case "$eq", "$ne":
	default:
		if !strings.HasPrefix(operator, "$") {
			return nil, errNotPlain
		}
		return nil, fmt.Errorf(
			"%q is not supported; there are $eq, $ne, $in, $nin, $gt, $gte, $lt, $lte and $exists",
			operator,
		)
	}
	return values, p.count(values)
}

// count fails unless each value is plain, or an array of such.
func (p *filterParser) count(values []message.Value) error {
	for _, value := range values {
		p.values++
		if array, isArray := value.([]message.Value); isArray {
			if err := p.count(array); err != nil {
				return err
			}
		} else if !isPlain(value) {
			return errNotPlain
		}
	}
	return nil
}

// equalities returns, for the paths that a document must have one of some values at, the keys of those values.
func (f filter) equalities() allowedKeys {
	found := allowedKeys{}
	switch f.operator {
	case "$and":
		for _, part := range f.parts {
			maps.Copy(found, part.equalities())
		}
	case "$eq", "$in":
		keys := []string{}
		for _, value := range f.values {
			key, plain := keyOf(value)
			if !plain || value == nil { // null also matches a missing field, which has no key
				return found
			}
			keys = append(keys, key)
		}
		found[f.path] = keys
	}
	return found
}

// truth is the answer to a question that an event may leave open.
type truth int

const (
	no truth = iota
	unknown
	yes
)

// holds tests a document. documentFor returns one that has the same as it at a path, if that is known.
func (f filter) holds(documentFor func(path string) (message.Document, bool)) truth {
	switch f.operator {
	case "$and":
		result := yes
		for _, part := range f.parts {
			result = min(result, part.holds(documentFor))
		}
		return result
	case "$or":
		result := no
		for _, part := range f.parts {
			result = max(result, part.holds(documentFor))
		}
		return result
	}
	document, known := documentFor(f.path)
	switch {
	case !known:
		return unknown
	case f.matches(document):
		return yes
	}
	return no
}
