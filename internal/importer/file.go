package importer

import (
	"bytes"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"tailrace/internal/event"
	"tailrace/internal/wire"
)

// file is the part of Tailrace's configuration that an import can set.
type file struct {
	Name   string `toml:"name,omitempty"`
	Source struct {
		URI     string          `toml:"uri"`
		After   event.ImageMode `toml:"full_document"`
		Before  event.ImageMode `toml:"full_document_before_change,omitempty"`
		Exclude []string        `toml:"exclude,omitempty"`
	} `toml:"source"`
	Collections []collection `toml:"collection"`
	Sink        struct {
		Kafka kafkaSink `toml:"kafka"`
	} `toml:"sink"`
}

type collection struct {
	Name       string     `toml:"name"`
	Watch      *bool      `toml:"watch,omitempty"`
	Snapshot   bool       `toml:"snapshot,omitempty"`
	Operations []event.Op `toml:"operations,omitempty"`
	Match      string     `toml:"match,omitempty"`
	Drop       []string   `toml:"drop,omitempty"`
	Key        string     `toml:"key,omitempty"`
	Topic      string     `toml:"topic,omitempty"`
}

type kafkaSink struct {
	Brokers        []string          `toml:"brokers"`
	Prefix         string            `toml:"prefix,omitempty"`
	InternalPrefix string            `toml:"internal_prefix"`
	Topic          string            `toml:"topic,omitempty"`
	Format         wire.Format       `toml:"format"`
	Values         wire.Values       `toml:"values,omitempty"`
	Body           string            `toml:"body,omitempty"`
	Schema         wire.Schema       `toml:"schema,omitempty"`
	Key            string            `toml:"key,omitempty"`
	Tombstones     *bool             `toml:"tombstones,omitempty"`
	Transactions   bool              `toml:"transactions,omitempty"`
	Partitions     int               `toml:"partitions,omitempty"`
	Replicas       int               `toml:"replicas,omitempty"`
	Headers        map[string]string `toml:"headers,inline,omitempty"`
	TopicConfig    map[string]string `toml:"topic_config,inline,omitempty"`
	Registry       *login            `toml:"registry,omitempty"`
	SASL           *login            `toml:"sasl,omitempty"`
	TLS            *tlsTable         `toml:"tls,omitempty"`
}

type login struct {
	URL       string `toml:"url,omitempty"`
	Mechanism string `toml:"mechanism,omitempty"`
	User      string `toml:"user,omitempty"`
	Password  string `toml:"password,omitempty"`
}

type tlsTable struct {
	Enabled bool `toml:"enabled"`
}

func (f *file) text() (string, error) {
	var out bytes.Buffer
	if err := toml.NewEncoder(&out).Encode(f); err != nil {
		return "", err
	}
	const startAfter = "[source]\n" +
		"# For an exact change-over, the token that the connector stored when it was stopped.\n" +
		"# start_after = '82...'\n"
	return strings.NewReplacer("[source]\n", startAfter, "[sink]\n", "").Replace(out.String()), nil
}

// entry returns the [[collection]] that has a name. If there is none, it adds one with watch = false.
func (f *file) entry(name string) *collection {
	for i := range f.Collections {
		if f.Collections[i].Name == name {
			return &f.Collections[i]
		}
	}
	f.Collections = append(f.Collections, collection{Name: name, Watch: new(false)})
	return &f.Collections[len(f.Collections)-1]
}

// literally keeps Tailrace from taking a text for a variable.
func literally(text string) string { return strings.ReplaceAll(text, "${", "$${") }
