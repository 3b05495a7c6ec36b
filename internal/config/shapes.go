package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
)

// buildShapes checks a sink's templates, and works out which of them, and which format, each collection has.
func (c *checker) buildShapes(s *Sink) {
	c.checkShape(s, s.Section(), s.Shape)
	s.Routes = route.Settings{Prefix: s.Prefix, Subjects: s.Type == NATSSink}
	s.Routes.Headers = map[string]rules.Setting[wire.Template]{}
	s.Routes.Destination.Default = s.destinationOf(s.Shape)
	s.Routes.Key.Default = keyTemplate(s.Key)
	s.Forms = encode.Forms{Origin: s.Prefix, TextKeys: s.Type == NATSSink}
	s.Forms.Format.Default = s.Format
	s.Forms.Values.Default = s.Values
	s.Forms.Body.Default = string(s.Body)
	s.Forms.Schema.Default = s.Schema
	s.Forms.SchemaFile.Default = s.SchemaFile
	s.TopicConfigs = map[string]rules.Setting[string]{}
	for name, value := range s.Headers {
		s.Routes.Headers[name] = rules.Setting[wire.Template]{Default: wire.Template(value)}
	}
	for name, value := range s.TopicConfig {
		s.TopicConfigs[name] = rules.Setting[string]{Default: value}
	}
	s.Routes.Partitions.Default = s.Partitions

	for i, entry := range s.Collections {
		key := itemKey(s.key("collection"), i)
		if entry.Name == (rules.Pattern{}) {
			c.fail(key+".name", "is required")
			continue
		}
		c.checkShape(s, key, entry.Shape)
		s.addShape(entry.Name, entry.Shape, c.isSet(key+".partitions"))
	}
	c.failEntries(s.key("collection"), s.ties())
	c.readSchemas(s)
	if s.Type == KafkaSink {
		c.addSharedTopics(s)
		c.deriveTombstones(s)
	}
}

func (s *Sink) destinationOf(shape Shape) wire.Template {
	if s.Type == NATSSink {
		return shape.Subject
	}
	return shape.Topic
}

// keyTemplate is empty for the two keys that name a form, and are no templates.
func keyTemplate(key wire.Template) wire.Template {
	if key == "_id" || rules.Key(key) == rules.WholeKey {
		return ""
	}
	return key
}

func (s *Sink) addShape(p rules.Pattern, shape Shape, hasPartitions bool) {
	if destination := s.destinationOf(shape); destination != "" {
		s.Routes.Destination.Add(p, destination)
	}
	if shape.Key != "" {
		s.Routes.Key.Add(p, keyTemplate(shape.Key))
	}
	addIfSet(&s.Forms.Format, p, shape.Format)
	addIfSet(&s.Forms.Values, p, shape.Values)
	addIfSet(&s.Forms.Body, p, string(shape.Body))
	addIfSet(&s.Forms.Schema, p, shape.Schema)
	addIfSet(&s.Forms.SchemaFile, p, shape.SchemaFile)
	if hasPartitions {
		s.Routes.Partitions.Add(p, shape.Partitions)
	}
	addEach(s.Routes.Headers, p, shape.Headers)
	addEach(s.TopicConfigs, p, shape.TopicConfig)
}

func addIfSet[T ~string](setting *rules.Setting[T], p rules.Pattern, value T) {
	if value != "" {
		setting.Add(p, value)
	}
}

// addEach lets an entry override a table name by name.
func addEach[T ~string](settings map[string]rules.Setting[T], p rules.Pattern, values Properties) {
	for name, value := range values {
		setting := settings[name]
		setting.Add(p, T(value))
		settings[name] = setting
	}
}

func (s *Sink) ties() []error {
	destination := "topic"
	if s.Type == NATSSink {
		destination = "subject"
	}
	errs := slices.Concat(s.Routes.Destination.Ties(destination), s.Routes.Key.Ties("key"),
		s.Routes.Partitions.Ties("partitions"), s.Forms.Format.Ties("format"), s.Forms.Values.Ties("values"),
		s.Forms.Body.Ties("body"), s.Forms.Schema.Ties("schema"), s.Forms.SchemaFile.Ties("schema_file"))
	for _, name := range slices.Sorted(maps.Keys(s.Routes.Headers)) {
		errs = append(errs, s.Routes.Headers[name].Ties("the header "+name)...)
	}
	for _, name := range slices.Sorted(maps.Keys(s.TopicConfigs)) {
		errs = append(errs, s.TopicConfigs[name].Ties(name)...)
	}
	return errs
}

// sharedTopics returns the topics that [[collection]] entries give.
func (c *Config) sharedTopics() (topics rules.Setting[wire.Template]) {
	for _, entry := range c.Collections {
		if entry.Topic != "" {
			topics.Add(entry.Name, entry.Topic)
		}
	}
	return topics
}

func (c *checker) checkSharedTopics() {
	for i, entry := range c.config.Collections {
		c.checkTemplate(itemKey("collection", i)+".topic", entry.Topic, wire.Template.CheckTopic)
	}
	c.failEntries("collection", c.config.sharedTopics().Ties("topic"))
}

// addSharedTopics puts the topics of [[collection]] behind the sink's own entries. A named sink that has a topic of
// its own has said where all of its messages go.
func (c *checker) addSharedTopics(s *Sink) {
	if s.isPlain() || !c.isSet(s.key("topic")) {
		s.Routes.Destination.Choices = append(s.Routes.Destination.Choices, c.config.sharedTopics().Choices...)
	}
}

// deriveTombstones turns tombstones on for a table, and for the collections in the format debezium unless the sink
// says otherwise.
func (c *checker) deriveTombstones(s *Sink) {
	if c.isSet(s.key("tombstones")) || s.IsTable() {
		s.TombstonesFor.Default = s.Tombstones || s.IsTable()
		return
	}
	s.TombstonesFor.Default = s.Format == wire.Debezium
	for _, choice := range s.Forms.Format.Choices {
		s.TombstonesFor.Add(choice.Pattern, choice.Value == wire.Debezium)
	}
}

func (c *checker) checkShape(s *Sink, table string, shape Shape) {
	c.checkTemplate(table+".subject", shape.Subject, wire.Template.CheckSubject)
	c.checkTemplate(table+".topic", shape.Topic, wire.Template.CheckTopic)
	c.checkTemplate(table+".key", shape.Key, checkKey)
	if shape.Partitions < 0 || shape.Partitions > 100_000 {
		zero := "the broker's default"
		if s.Type == NATSSink {
			zero = "none"
		}
		c.fail(table+".partitions", "want 1 to 100000, or 0 for %s", zero)
	}
	const maxHeaders = 32
	if len(shape.Headers) > maxHeaders {
		c.fail(table+".headers", "want %d at most", maxHeaders)
	}
	for _, name := range slices.Sorted(maps.Keys(shape.Headers)) {
		err := wire.CheckHeaderName(name)
		if value := wire.Template(shape.Headers[name]); err == nil && value != "" {
			err = value.Check()
		}
		if err != nil {
			c.fail(table+".headers", "%q: %v", name, err)
		}
	}
}

func (c *checker) checkTemplate(key string, template wire.Template, check func(wire.Template) error) {
	if !c.isSet(key) {
		return
	}
	if err := check(template); err != nil {
		c.fail(key, "%q: %v", template, err)
	}
}

func checkKey(key wire.Template) error {
	switch {
	case key != "" && keyTemplate(key) == "":
		return nil
	case key.Check() != nil:
		return key.Check()
	case key.Has(wire.Partition):
		return errors.New("{partition} is made from the key, so it cannot be in it")
	case key.Has(wire.Op):
		return errors.New("with {op} in its key, a document's changes would lose their order")
	case !strings.Contains(string(key), "{"):
		return fmt.Errorf(`want "_id", "document_key", or a template such as "{doc.%s}"`, key)
	}
	return nil
}
