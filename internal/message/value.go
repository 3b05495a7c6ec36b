package message

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"tailrace/internal/rules"
)

// Value is a string, int64, float64, bool, time.Time, nil, []Value or Document.
// An ObjectId is its hex digits, and a UUID its usual text.
type Value = any

// Document is a decoded document whose shape is not known ahead.
type Document = map[string]Value

// ParseValue reads Extended JSON.
func ParseValue(text []byte) (Value, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value Value
	if err := decoder.Decode(&value); err != nil || decoder.More() {
		return nil, errors.New("it is not JSON")
	}
	return plain(value), nil
}

// plain turns decoded JSON into Values, in place.
func plain(value Value) Value {
	switch v := value.(type) {
	case json.Number:
		return number(string(v))
	case []Value:
		for i := range v {
			v[i] = plain(v[i])
		}
	case Document:
		for name := range v {
			v[name] = plain(v[name])
			if len(v) == 1 && strings.HasPrefix(name, "$") {
				return unwrap(v, name)
			}
		}
	}
	return value
}

func number(text string) Value {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	n, _ := strconv.ParseFloat(text, 64) // one out of range is an infinity
	return n
}

// unwrap returns the value that a document such as {"$oid": "…"} stands for, or else the document itself.
func unwrap(wrapper Document, name string) Value {
	text, isText := wrapper[name].(string)
	switch name {
	case "$oid", "$symbol", "$uuid":
		return wrapper[name]
	case "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal":
		if isText {
			return number(text)
		}
	case "$date":
		if millis, ok := wrapper[name].(int64); ok {
			return time.UnixMilli(millis).UTC()
		}
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return at
		}
	case "$binary":
		binary, _ := wrapper[name].(Document)
		encoded, _ := binary["base64"].(string)
		if b, _ := base64.StdEncoding.DecodeString(encoded); len(b) == 16 && binary["subType"] == "04" {
			return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
		}
	}
	return wrapper
}

// At returns the values at a dotted path, which passes through arrays.
func At(value Value, path string) (found []Value) {
	name, rest, more := strings.Cut(path, ".")
	switch v := value.(type) {
	case Document:
		inner, ok := v[name]
		if !ok {
			return nil
		}
		if more {
			return At(inner, rest)
		}
		return []Value{inner}
	case []Value:
		for i, element := range v {
			found = append(found, At(element, path)...)
			if rules.IsNumeric(name) {
				found = append(found, At(Document{strconv.Itoa(i): element}, path)...)
			}
		}
	}
	return found
}
