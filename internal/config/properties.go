package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Properties is settings that are passed to a broker as they are.
type Properties map[string]string

// parseProperties reads a table, or from a variable "a=1;b=2".
func parseProperties(s setting, env environment) (Properties, error) {
	if text, ok := s.Value.(string); ok && s.Layer != fileLayer {
		return splitProperties(text)
	}
	if _, ok := s.Value.(table); !ok {
		return nil, fmt.Errorf(`want a table such as { "name" = "value" }, not %s`, kindOf(s.Value))
	}
	properties := Properties{}
	return properties, properties.add("", s.Value, env)
}

var pairAfterComma = regexp.MustCompile(`,\s*[\w.-]+=`)

func splitProperties(text string) (Properties, error) {
	properties := Properties{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || pairAfterComma.MatchString(value) {
			return nil, errors.New("want key=value, with ; between several")
		}
		properties[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return properties, nil
}

// add joins the names of a dotted key, which TOML reads as tables within each other.
func (p Properties) add(key string, value any, env environment) (err error) {
	switch v := value.(type) {
	case table:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			innerKey := strings.TrimPrefix(key+"."+name, ".")
			err = joined(err, p.add(innerKey, v[name], env))
		}
	case string:
		p[key], err = env.expand(v)
	case int64, float64, bool:
		p[key] = fmt.Sprint(v)
	default:
		err = fmt.Errorf("%q: want a string or a number, not %s", key, kindOf(value))
	}
	return err
}
