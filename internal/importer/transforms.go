package importer

import (
	"cmp"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/wire"
)

// transforms carries the connector's transforms over. An option of theirs that it does not know, such as a predicate,
// is left for sortOutTheRest to refuse.
func (c *conversion) transforms(entry *collection, converters converters) {
	isDebezium := c.out.Sink.Kafka.Format == wire.Debezium
	for _, name := range list(c.take("transforms")) {
		prefix := "transforms." + name + "."
		class := c.take(prefix + "type")
		switch kind := class[strings.LastIndex(class, ".")+1:]; {
		case kind == "RegexRouter":
			c.addRouter(prefix+"regex", c.take(prefix+"regex"), c.take(prefix+"replacement"))
		case kind == "ByLogicalTableRouter" || kind == "ToLogicalTopicRouter":
			c.addRouter(prefix+"topic.regex", c.take(prefix+"topic.regex"), c.take(prefix+"topic.replacement"))
			if !c.isFalse(prefix + "key.enforce.uniqueness") {
				c.refuse(prefix+"key.enforce.uniqueness", "unless it is false, the router adds a field to each key")
			}
			c.note("%s: a schema's name stays that of the collection", name)
		case kind == "ExtractNewDocumentState" && isDebezium:
			c.unwrap(prefix, entry, converters)
		case kind == "MongoEventRouter" && isDebezium:
			c.outbox(prefix, entry, converters)
		default:
			c.takeAll(prefix)
			c.refuse(prefix+"type", "Tailrace has nothing for the transform %q", class)
		}
	}
	if c.out.Sink.Kafka.Topic != "" && c.routers != nil {
		c.refuse("transforms", "an outbox's topics cannot be renamed by a router")
	}
}

func (c *conversion) unwrap(prefix string, entry *collection, converters converters) {
	sink := &c.out.Sink.Kafka
	sink.Format = wire.Document
	sink.Values = wire.Plain
	if converters.value != plainJSON {
		c.refuse("value.converter", "for unwrapped documents it must be JsonConverter with schemas.enable = false; "+
			`for Avro, set schema = "avro" and a schema_file afterwards`)
	}
	if c.out.Source.After == event.ImageOff {
		c.refuse("capture.mode", "an unwrapped update needs its whole document")
	}
	c.choose(prefix+"array.encoding", "array")
	c.choose(prefix+"flatten.struct", "false")
	c.take(prefix+"flatten.struct.delimiter", prefix+"sanitize.field.names")
	deletes := c.choose(prefix+"delete.tombstone.handling.mode", "tombstone", "delete-to-tombstone", "drop") != "drop"
	if _, isOld := c.options[prefix+"delete.handling.mode"]; isOld || c.options[prefix+"drop.tombstones"] != "" {
		keepsDeletes := c.choose(prefix+"delete.handling.mode", "drop", "none") == "none"
		deletes = c.isFalse(prefix+"drop.tombstones") || keepsDeletes
	}
	if !deletes {
		entry.Operations = withoutDeletes(entry.Operations)
	}
	c.note("in an unwrapped document, a date becomes RFC 3339 text, where Debezium wrote milliseconds")
	c.note(keysDiffer)
}

func (c *conversion) outbox(prefix string, entry *collection, converters converters) {
	field := func(option, byDefault string) string {
		return "{doc." + cmp.Or(c.take(prefix+option), byDefault) + "}"
	}
	sink := &c.out.Sink.Kafka
	entry.Operations = []event.Op{event.Insert}
	sink.Format = wire.Document
	sink.Body = cmp.Or(c.take(prefix+"collection.field.event.payload"), "payload")
	sink.Headers = map[string]string{"id": field("collection.field.event.id", "_id")}
	c.choose(prefix+"route.topic.regex", "(?<routedByValue>.*)")
	replacement := cmp.Or(c.takeWithReferences(prefix+"route.topic.replacement"), "outbox.event.${routedByValue}")
	sink.Topic = strings.ReplaceAll(replacement, "${routedByValue}", field("route.by.field", "aggregatetype"))
	if err := wire.Template(sink.Topic).CheckTopic(); err != nil {
		c.refuse(prefix+"route.topic.replacement", "%v", err)
	}

	sink.Key = field("collection.field.event.key", "aggregateid")
	switch converters.key {
	case text:
	case plainJSON:
		sink.Key = `"` + sink.Key + `"`
	default:
		c.refuse("key.converter", "for an outbox it must be StringConverter, or JsonConverter without schemas")
	}
	expands := c.isTrue(prefix + "collection.expand.json.payload")
	if isBare := converters.value == text && !expands || converters.value == plainJSON && expands; !isBare {
		c.refuse("value.converter", "Tailrace sends the bare payload, as StringConverter does, "+
			"or JsonConverter without schemas after collection.expand.json.payload")
	}
	for _, placement := range list(c.take(prefix + "collection.fields.additional.placement")) {
		parts := strings.Split(placement, ":")
		name := parts[len(parts)-1]
		if len(parts) == 2 {
			name = parts[0]
		}
		if len(parts) < 2 || parts[1] != "header" || wire.CheckHeaderName(name) != nil {
			c.refuse(prefix+"collection.fields.additional.placement", "%q is no field that goes to a header", placement)
		}
		sink.Headers[name] = "{doc." + parts[0] + "}"
	}
	c.choose(prefix+"route.tombstone.on.empty.payload", "false")
	c.take(
		prefix+"collection.op.invalid.behavior",
		prefix+"tracing.span.context.field",
		prefix+"tracing.operation.name",
	)
}
