package config

import (
	"errors"
	"fmt"
	"strings"
)

// Properties is settings that are passed to a broker as they are.
type Properties map[string]string

// parseProperties reads a table, or from a variable "a=1;b=2".
func (l *loader) parseProperties(value node, from origin) (Properties, error) {
	properties := Properties{}
	if text, ok := value.(string); ok && !from.isFile {
		for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
			key, setting, ok := strings.Cut(pair, "=")
			if !ok {
				return nil, errors.New("want key=value, with ; between several")
			}
			properties[strings.TrimSpace(key)] = strings.TrimSpace(setting)
		}
		return properties, nil
	}
	if _, ok := value.(map[string]node); !ok {
		return nil, fmt.Errorf(`want a table such as { "retention.ms" = 86400000 }, not %s`, kindOf(value))
	}
	return properties, l.addProperty(properties, "", value)
}

// addProperty joins the names of a dotted key, which TOML reads as tables.
func (l *loader) addProperty(properties Properties, key string, value node) (err error) {
	switch v := value.(type) {
	case map[string]node:
		for name, inner := range v {
			err = joined([]error{err, l.addProperty(properties, strings.TrimPrefix(key+"."+name, "."), inner)})
		}
	case string:
		properties[key], err = l.expand(v)
	case int64, float64, bool:
		properties[key] = fmt.Sprint(v)
	default:
		err = fmt.Errorf("%q: want a string or a number, not %s", key, kindOf(value))
	}
	return err
}
