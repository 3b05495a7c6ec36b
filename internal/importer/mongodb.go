package importer

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

func (c *conversion) mongoDB() {
	source, sink := &c.out.Source, &c.out.Sink.Kafka
	source.URI = c.mongoURI("connection.uri", c.takeWithReferences("connection.uri"), "", "")
	if len(c.takeAll("connection.ssl.")) > 0 {
		c.note("the connection.ssl options are left out; give certificates in PEM, as tlsCAFile in source.uri")
	}
	imageMode := func(option string, modes ...string) event.ImageMode {
		if mode := c.choose(option, append([]string{"default", "off"}, modes...)...); mode != "default" {
			return event.ImageMode(mode)
		}
		return event.ImageOff
	}
	source.After = imageMode("change.stream.full.document", "updateLookup", "whenAvailable", "required")
	source.Before = imageMode("change.stream.full.document.before.change", "whenAvailable", "required")

	watched := []rules.Pattern{{DB: rules.Glob(cmp.Or(c.take("database"), "*")), Collection: "*"}}
	if name := c.take("collection"); name != "" && watched[0].DB != "*" {
		watched[0].Collection = rules.Glob(name)
	}
	entry := collection{Key: string(rules.WholeKey)} // the connector's key is the whole documentKey
	entry.Match, entry.Drop = c.pipeline("pipeline")
	c.mongoDBFormat(&entry)

	mode := c.choose("startup.mode", "latest", "copy_existing", "timestamp")
	if c.take("startup.mode.timestamp.start.at.operation.time") != "" {
		c.note("the time of startup.mode is left out; set source.start or source.start_after")
	}
	copies := c.isTrue("copy.existing") || mode == "copy_existing"
	copied := c.copiedByMongoDB()
	entry.Snapshot = copies && copied == nil
	c.transforms(&entry, converters{})
	c.watch(watched, entry)
	if copies && copied != nil {
		c.copyOnly(c.within(watched, copied, "the copy's namespace.regex"))
	}
	sink.Prefix = c.take("topic.prefix")
	c.mongoDBTopics(watched)
}

// copiedByMongoDB takes an expression that MongoDB searches for anywhere in a namespace.
func (c *conversion) copiedByMongoDB() []rules.Pattern {
	const option = "startup.mode.copy.existing.namespace.regex"
	expression := c.take(option, "copy.existing.namespace.regex")
	if expression == "" {
		return nil
	}
	if !strings.HasPrefix(expression, "^") && !strings.HasPrefix(expression, ".*") {
		expression = ".*(?:" + expression + ")"
	}
	if end := strings.TrimSuffix(expression, ")"); !strings.HasSuffix(end, "$") && !strings.HasSuffix(end, ".*") {
		expression = "(?:" + expression + ").*"
	}
	c.options[option] = expression
	return c.selection(true, false, option)
}

func (c *conversion) mongoDBFormat(entry *collection) {
	sink := &c.out.Sink.Kafka
	sink.Format = wire.MongoDBKafka
	c.choose("output.format.key", "json")
	c.choose("output.format.value", "json")
	c.choose("change.stream.document.key.as.key", "true")
	c.choose("change.stream.show.expanded.events", "false")
	if converters := c.converters(text); converters.key != text || converters.value != text {
		c.refuse(
			"key.converter and value.converter",
			"Tailrace writes the connector's JSON as StringConverter passes it on; "+
				"if consumers can do without the quotes or the schema around it, "+
				"name that converter for both in the connector",
		)
	}
	const formatters = "com.mongodb.kafka.connect.source.json.formatter."
	values := map[string]wire.Values{
		"DefaultJson":    wire.Legacy,
		"ExtendedJson":   wire.Canonical,
		"SimplifiedJson": wire.Plain,
	}
	formatter := strings.TrimPrefix(c.choose("output.json.formatter",
		formatters+"DefaultJson", formatters+"ExtendedJson", formatters+"SimplifiedJson"), formatters)
	tombstones := c.isTrue("publish.full.document.only.tombstone.on.delete")
	if !c.isTrue("publish.full.document.only") {
		if values[formatter] != wire.Legacy {
			c.refuse("output.json.formatter", "Tailrace writes whole events only as DefaultJson does")
		}
		return
	}
	sink.Format = wire.Document
	sink.Values = values[formatter]
	if sink.Values != wire.Legacy {
		c.note(keysDiffer)
	}
	if c.out.Source.After == event.ImageOff {
		c.out.Source.After = event.ImageLookup // as the connector does
	}
	if !tombstones {
		entry.Operations = withoutDeletes(nil)
	}
}

const keysDiffer = `each key becomes {"_id":…} in canonical Extended JSON, so documents change partition; ` +
	"let consumers catch up before the change-over"

// withoutDeletes removes delete from a list of operations, in which nil stands for all.
func withoutDeletes(operations []event.Op) []event.Op {
	if operations == nil {
		operations = event.DocumentOps()
	}
	return slices.DeleteFunc(operations, func(op event.Op) bool { return op == event.Delete })
}

func (c *conversion) mongoDBTopics(watched []rules.Pattern) {
	const option = "topic.namespace.map"
	prefix := c.out.Sink.Kafka.Prefix
	suffix := c.take("topic.suffix")
	separator := cmp.Or(c.take("topic.separator"), ".")
	c.choose("topic.mapper", "com.mongodb.kafka.connect.source.topic.mapping.DefaultTopicMapper")
	var renamed map[string]string
	if text := c.take(option); text != "" && json.Unmarshal([]byte(text), &renamed) != nil {
		c.refuse(option, "it is not strict JSON")
	}
	named := slices.Clone(watched)
	for _, name := range slices.Sorted(maps.Keys(renamed)) {
		p := rules.PatternOf(name)
		if !strings.Contains(name, ".") {
			p = rules.Pattern{DB: rules.Glob(name), Collection: "*"}
		}
		if strings.HasPrefix(name, "/") {
			c.refuse(option, "write the names of %q out", name)
		} else if name != "*" && slices.ContainsFunc(watched, p.Overlaps) {
			named = append(named, p)
		}
	}
	c.nameTopics(named, func(ns event.Namespace) string {
		middle := renamed[ns.String()]
		if db := renamed[ns.DB]; middle == "" && db != "" {
			middle = db + separator + ns.Collection
		}
		parts := []string{prefix, cmp.Or(middle, renamed["*"], ns.DB+separator+ns.Collection), suffix}
		return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
	})
}
