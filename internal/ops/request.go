package ops

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/rules"
)

// SnapshotRequest is a snapshot as a person writes it.
type SnapshotRequest struct {
	Namespaces []string
	// Sinks is set if the others are to get no copy.
	Sinks []string
	// Filter is a query in Extended JSON.
	Filter string
	// UpdatedSince and Until bound the date at Field. Each is a time or an age.
	UpdatedSince, Until, Field string
}

// maxFilterBytes bounds a job's filter, which is stored again with every checkpoint.
const maxFilterBytes = 64 << 10

// Job checks the request, and returns the job that it asks for. Its errors never quote the filter.
func (r SnapshotRequest) Job() (checkpoint.SnapshotJob, error) {
	if err := r.checkNamespaces(); err != nil {
		return checkpoint.SnapshotJob{}, err
	}
	filter, err := r.wholeFilter()
	if err != nil {
		return checkpoint.SnapshotJob{}, err
	}
	return checkpoint.SnapshotJob{
		ID:     checkpoint.NewID(),
		Reason: checkpoint.Requested,
		Select: rules.Selection{Include: r.Namespaces},
		Filter: filter,
		Sinks:  slices.Compact(slices.Sorted(slices.Values(r.Sinks))),
	}, nil
}

func (r SnapshotRequest) checkNamespaces() error {
	if len(r.Namespaces) == 0 {
		return Mistakef("name a collection to copy, such as shop.orders")
	}
	for _, text := range r.Namespaces {
		if _, err := rules.ParsePattern(text); err != nil {
			return Mistakef("namespace %q: %v", text, err)
		}
	}
	return nil
}

// wholeFilter joins the filter and the bounds on the date in one BSON query. It returns nil if there is neither.
func (r SnapshotRequest) wholeFilter() ([]byte, error) {
	var clauses bson.A
	if r.Filter != "" {
		var match rules.Match
		if err := match.UnmarshalText([]byte(r.Filter)); err != nil {
			return nil, Mistakef(`--filter: want one JSON object, with quotes around its keys: '{"status": "open"}'`)
		}
		filter := bson.Raw(match)
		if !filter.Lookup("$text").IsZero() {
			return nil, Mistakef("--filter: $text cannot be read in the order of ids")
		}
		if elements, _ := filter.Elements(); len(elements) > 0 {
			clauses = append(clauses, filter)
		}
	}
	bounds, err := r.dateBounds()
	if err != nil {
		return nil, err
	}
	if bounds != nil {
		clauses = append(clauses, bson.D{{Key: r.Field, Value: bounds}})
	}
	if clauses == nil {
		return nil, nil
	}
	whole, err := bson.Marshal(bson.D{{Key: "$and", Value: clauses}})
	if err != nil || len(whole) > maxFilterBytes {
		return nil, Mistakef("--filter: want a query of at most 64 KiB")
	}
	return whole, nil
}

// dateBounds returns the condition on Field, such as {$gte: since, $lt: until}, or nil if there is none.
func (r SnapshotRequest) dateBounds() (bson.D, error) {
	bounded := r.UpdatedSince != "" || r.Until != ""
	switch {
	case bounded && r.Field == "":
		return nil, Mistakef("--updated-since and --until need --field, the path of a date such as updatedAt")
	case !bounded && r.Field != "":
		return nil, Mistakef("--field needs --updated-since or --until")
	case strings.HasPrefix(r.Field, "$"):
		return nil, Mistakef("--field: want a path such as updatedAt")
	}
	var bounds bson.D
	var previous time.Time
	for _, bound := range []struct{ flag, operator, text string }{
		{"--updated-since", "$gte", r.UpdatedSince},
		{"--until", "$lt", r.Until},
	} {
		if bound.text == "" {
			continue
		}
		at, err := ParseTimeOrAge(bound.text)
		if err != nil {
			return nil, Mistakef("%s: %v", bound.flag, err)
		}
		if !at.After(previous) {
			return nil, Mistakef("--until is not after --updated-since")
		}
		bounds = append(bounds, bson.E{Key: bound.operator, Value: at})
		previous = at
	}
	return bounds, nil
}

// ParseTimeOrAge reads a time as the commands take it.
func ParseTimeOrAge(text string) (time.Time, error) {
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return at, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return time.Now().Add(-age), nil
	}
	if digits, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(digits, 10, 16); err == nil {
			return time.Now().AddDate(0, 0, -int(days)), nil
		}
	}
	return time.Time{}, errors.New("want an age such as 6h or 2d, or an RFC 3339 time such as 2026-01-31T09:00:00Z")
}

// testsHidden reports whether a query tests a path that the rules hide, or might do so.
func testsHidden(query bson.Raw, state *rules.State) bool {
	elements, _ := query.Elements()
	for _, element := range elements {
		key := element.Key()
		switch {
		case key == "$and" || key == "$or" || key == "$nor":
			list, _ := element.Value().ArrayOK()
			clauses, _ := list.Values()
			for _, clause := range clauses {
				if inner, _ := clause.DocumentOK(); testsHidden(inner, state) {
					return true
				}
			}
		case strings.HasPrefix(key, "$"):
			return true // an operator such as $expr can test anything
		default:
			if field := state.Field([]byte(key)); field.Action != rules.Pass || !field.Settled() {
				return true
			}
		}
	}
	return false
}
