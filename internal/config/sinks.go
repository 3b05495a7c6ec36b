package config

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"tailrace/internal/conn"
	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/registry"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/pipeline/output"
	"tailrace/sink"
)

// The types of sink. A sink that has one of these for its name needs no type.
const (
	NATSSink  = "nats"
	KafkaSink = "kafka"
)

// Sink is one [sink.NAME]. It has the keys of both types, and those of the other type are refused.
type Sink struct {
	Type         string           `toml:"type" oneof:"nats kafka"`
	Prefix       string           `toml:"prefix"`
	Delivery     sink.Delivery    `toml:"delivery" oneof:"exactly_once at_least_once"`
	OnTooLarge   output.TooLarge  `toml:"on_too_large" oneof:"reference stop"`
	Transactions bool             `toml:"transactions"`
	Retain       string           `toml:"retain" oneof:"history latest"`
	Registry     registry.Options `toml:"registry"`
	Replicas     int              `toml:"replicas"`
	TLS          conn.TLS         `toml:"tls"`
	Collections  []SinkCollection `toml:"collection"`
	Shape        `toml:",squash"`
	NATS         `toml:",squash"`
	Kafka        `toml:",squash"`

	Name string
	// Routes, Forms, TombstonesFor and TopicConfigs are made from the sink's keys and its entries'.
	Routes        route.Settings
	Forms         encode.Forms
	TombstonesFor rules.Setting[bool]
	TopicConfigs  map[string]rules.Setting[string]
	// View is made for commands that read MongoDB.
	View *rules.View
}

// Shape is the keys that a sink has, and that each of its entries may override.
type Shape struct {
	Format wire.Format `toml:"format" oneof:"json json_canonical bson debezium cloudevents document mongodb_kafka"`

	Values      wire.Values   `toml:"values" oneof:"relaxed canonical plain legacy"`
	Body        rules.Path    `toml:"body"`
	Schema      wire.Schema   `toml:"schema" oneof:"none embedded avro"`
	SchemaFile  string        `toml:"schema_file"`
	Subject     wire.Template `toml:"subject"`
	Topic       wire.Template `toml:"topic"`
	Key         wire.Template `toml:"key"`
	Headers     Properties    `toml:"headers"`
	Partitions  int           `toml:"partitions"`
	TopicConfig Properties    `toml:"topic_config"`
}

// SinkCollection is one [[sink.NAME.collection]].
type SinkCollection struct {
	Name       rules.Pattern `toml:"name"`
	Watch      *bool         `toml:"watch"`
	Snapshot   *bool         `toml:"snapshot"`
	Operations []event.Op    `toml:"operations" oneof:"insert update replace delete"`
	Hiding     `toml:",squash"`
	Shape      `toml:",squash"`
}

func (c SinkCollection) watches() bool { return c.Watch == nil || *c.Watch }

// IsTable reports whether the broker is to keep only each document's last state.
func (s *Sink) IsTable() bool { return s.Retain == "latest" }

// SameSink reports whether two loads have configured a sink alike. Either may be nil.
func SameSink(a, b *Sink) bool {
	if a == nil || b == nil {
		return a == b
	}
	written := func(s Sink) Sink {
		s.SASL.Login = kafkaconn.SASL{} // which keeps the tokens that it has fetched
		s.View = nil
		return s
	}
	return reflect.DeepEqual(written(*a), written(*b))
}

// Section returns the sink's table.
func (s *Sink) Section() string { return "sink." + s.Name }

func (s *Sink) key(name string) string { return s.Section() + "." + name }

// isPlain reports whether the sink is one of the two that are named after their type.
func (s *Sink) isPlain() bool { return s.Name == NATSSink || s.Name == KafkaSink }

func (s *Sink) inUse() bool {
	return s.Type == NATSSink && s.URL != "" || s.Type == KafkaSink && len(s.Brokers) > 0
}

// allSinks returns nats, kafka, and then the others by name.
func (c *Config) allSinks() []*Sink {
	all := []*Sink{c.Sink[NATSSink], c.Sink[KafkaSink]}
	for _, name := range slices.Sorted(maps.Keys(c.Sink)) {
		if !c.Sink[name].isPlain() {
			all = append(all, c.Sink[name])
		}
	}
	return all
}

// Sinks returns the sinks that have a broker.
func (c *Config) Sinks() []*Sink {
	return slices.DeleteFunc(c.allSinks(), func(s *Sink) bool { return !s.inUse() })
}

// SinkNamed returns a sink that has a broker. With no name it is nats, or else kafka, or else the only one: sinks hide
// different things, so no other is a safe guess.
func (c *Config) SinkNamed(name string) (*Sink, error) { return chooseSink(c.Sinks(), name) }

func chooseSink(sinks []*Sink, name string) (*Sink, error) {
	var names []string
	for _, s := range sinks {
		if s.Name == name || name == "" && (s.isPlain() || len(sinks) == 1) {
			return s, nil
		}
		names = append(names, s.Name)
	}
	switch {
	case len(sinks) == 0:
		return nil, fmt.Errorf("%s is not configured", cmp.Or(name, "a sink"))
	case name == "":
		return nil, fmt.Errorf("is required; name one of %s", strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("%q is not configured; name one of %s", name, strings.Join(names, ", "))
}

// deriveSinks fills in each sink's defaults. The decoder makes a map's values from nothing, so they start
// without any.
func (c *checker) deriveSinks() {
	config := c.config
	sinks := map[string]*Sink{NATSSink: {}, KafkaSink: {}}
	maps.Copy(sinks, config.Sink)
	config.Sink = sinks
	for name, s := range sinks {
		s.Name = name
		prefix := name
		if s.isPlain() {
			prefix = "cdc"
			s.Type = cmp.Or(s.Type, name)
		}
		byDefault(c, s.key("prefix"), &s.Prefix, prefix)
		byDefault(c, s.key("format"), &s.Format, wire.JSON)
		byDefault(c, s.key("delivery"), &s.Delivery, sink.ExactlyOnce)
		switch s.Type {
		case NATSSink:
			c.deriveNATS(s)
		case KafkaSink:
			c.deriveKafka(s)
		}
	}
}

// byDefault gives a key its default, unless it has a value that could be read.
func byDefault[T any](c *checker, key string, field *T, value T) {
	if !c.isSet(key) || c.failed[key] {
		*field = value
	}
}
