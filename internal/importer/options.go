package importer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/magiconair/properties"
)

// Options is a configuration of Kafka Connect, in which every value is text.
type Options map[string]string

// Parse reads Connect's JSON, with or without the name and config around it, or a properties file.
func Parse(text string) (Options, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return parseJSON([]byte(text))
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	loaded, err := loader.LoadBytes([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("it is neither JSON nor a properties file: %w", err)
	}
	options := Options{}
	for name, value := range loaded.Map() {
		options[name] = strings.TrimSpace(value)
	}
	return options, nil
}

func parseJSON(text []byte) (Options, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(text, &members); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line += strings.Count(string(text[:syntax.Offset]), "\n")
		}
		return nil, fmt.Errorf("line %d is not valid JSON: %w", line, err)
	}
	if config := members["config"]; config != nil {
		options, err := parseJSON(config)
		if err == nil && options["name"] == "" {
			options["name"] = textOf(members["name"])
		}
		return options, err
	}
	options := Options{}
	for name, value := range members {
		options[name] = textOf(value)
	}
	return options, nil
}

// textOf returns a string's content, and any other value but null as it is written.
func textOf(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	return strings.TrimSpace(text)
}
