package rules

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// The filters are strings, so that two entries' values can be compared. The
// empty one lets everything through.

// Match is a literal $match on the event, as BSON.
type Match string

// UnmarshalText reads Extended JSON.
func (m *Match) UnmarshalText(text []byte) error {
	var doc bson.Raw
	if !json.Valid(text) || bson.UnmarshalExtJSON(text, false, &doc) != nil {
		return errors.New(`want one JSON object, with quotes around its keys: '{"operationType": "insert"}'`)
	}
	*m = Match(doc)
	return nil
}

// Mentions reports whether the filter may depend on a top-level field of the event.
func (m Match) Mentions(field string) bool { return mentions(bson.Raw(m).String(), field) }

var deleteClause = regexp.MustCompile(`([\[,])\{"operationType": "delete"\}`)

// JudgesChanges reports whether the filter may pass a change to a document whose
// insert it would not pass. A clause that lets deletes through does no harm.
func (m Match) JudgesChanges() bool {
	const changeFields = `(operationType|updateDescription|fullDocumentBeforeChange|` +
		`clusterTime|wallTime|lsid|txnNumber)`
	return mentions(deleteClause.ReplaceAllString(bson.Raw(m).String(), "$1"), changeFields)
}

// mentions reports whether a filter, as JSON, names the field or the whole event. field is a regular expression.
func mentions(text, field string) bool {
	return regexp.MustCompile(`"\$?` + field + `[."]|"\$\$(ROOT|CURRENT)`).MatchString(text)
}

// Where selects documents by equality. It is a BSON document with a list of
// allowed values for each path.
type Where string

// Condition is one path of a Where.
type Condition struct {
	Path   Path
	Values bson.RawArray
}

// NewWhere joins conditions, which must all hold.
func NewWhere(conditions []Condition) (Where, error) {
	if len(conditions) == 0 {
		return "", nil
	}
	slices.SortFunc(conditions, func(a, b Condition) int { return strings.Compare(string(a.Path), string(b.Path)) })
	special := func(name string) bool { return strings.HasPrefix(name, Wildcard) || name[0] == '$' || IsNumeric(name) }
	var doc bson.D
	for _, c := range conditions {
		if slices.ContainsFunc(c.Path.Segments(), special) {
			return "", fmt.Errorf("%q: where takes plain names, with no *, $ or array positions", c.Path)
		}
		doc = append(doc, bson.E{Key: string(c.Path), Value: bson.RawValue{Type: bson.TypeArray, Value: c.Values}})
	}
	raw, err := bson.Marshal(doc)
	return Where(raw), err
}

// Conditions returns what NewWhere was given.
func (w Where) Conditions() []Condition {
	var conditions []Condition
	elements, _ := bson.Raw(w).Elements() // there are none in the empty one
	for _, element := range elements {
		conditions = append(conditions, Condition{Path(element.Key()), element.Value().Array()})
	}
	return conditions
}

// Ignored is the paths of ignore_updates_to.
type Ignored string

// NewIgnored joins paths.
func NewIgnored(paths []Path) Ignored {
	var text strings.Builder
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		text.WriteString(string(path) + "\n")
	}
	return Ignored(text.String())
}

// Meets reports whether an update of a path may be ignored.
func (i Ignored) Meets(path Path) bool { return slices.ContainsFunc(i.Paths(), path.meets) }

// Paths returns what NewIgnored was given.
func (i Ignored) Paths() []Path {
	var paths []Path
	for line := range strings.Lines(string(i)) {
		paths = append(paths, Path(strings.TrimSuffix(line, "\n")))
	}
	return paths
}
