package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/rules"
)

// parseWhere reads a table of paths, each with a value or a list of them.
func (l *loader) parseWhere(value node) (*rules.Where, error) {
	table, ok := value.(map[string]node)
	if !ok {
		return nil, fmt.Errorf(`want a table such as { region = ["eu", "uk"] }, not %s`, kindOf(value))
	}
	conditions, err := l.conditions("", table)
	if err != nil {
		return nil, err
	}
	where, err := rules.NewWhere(conditions)
	return &where, err
}

func (l *loader) conditions(prefix string, table map[string]node) ([]rules.Condition, error) {
	var all []rules.Condition
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(table)) {
		// TOML reads a dotted key without quotes as tables within each other.
		if inner, ok := table[name].(map[string]node); ok && len(inner) > 0 && !isExtendedJSON(inner) {
			conditions, err := l.conditions(prefix+name+".", inner)
			all, errs = append(all, conditions...), append(errs, err)
			continue
		}
		path, errPath := rules.ParsePath(prefix + name)
		values, errValues := l.allowed(table[name])
		if err := joined([]error{errPath, errValues}); err != nil {
			errs = append(errs, fmt.Errorf("%q: %w", prefix+name, err))
		}
		all = append(all, rules.Condition{Path: path, Values: values})
	}
	return all, joined(errs)
}

func isExtendedJSON(table map[string]node) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(table)), func(key string) bool { return strings.HasPrefix(key, "$") })
}

func (l *loader) allowed(value node) (bson.RawArray, error) {
	items, ok := value.([]node)
	if !ok {
		items = []node{value}
	}
	if len(items) == 0 {
		return nil, errors.New("an empty list would select nothing")
	}
	values := make(bson.A, len(items))
	for i, item := range items {
		var err error
		if values[i], err = l.scalar(item); err != nil {
			return nil, err
		}
	}
	_, array, err := bson.MarshalValue(values)
	return array, err
}

func (l *loader) scalar(value node) (node, error) {
	switch v := value.(type) {
	case string:
		return l.expand(v)
	case int64, float64, bool, time.Time:
		return v, nil
	case map[string]node:
		if hex, ok := v["$oid"].(string); ok && len(v) == 1 {
			hex, err := l.expand(hex)
			if err != nil {
				return nil, err
			}
			return bson.ObjectIDFromHex(hex)
		}
	}
	return nil, errors.New(`where tests equality with a string, a number, true, false, a time with its offset, or { "$oid" = "…" }; match takes operators`)
}
