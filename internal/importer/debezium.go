package importer

import (
	"cmp"
	"slices"
	"strings"

	"tailrace/internal/avrobson"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/internal/wire/connect"
)

func (c *conversion) debezium() {
	sink := &c.out.Sink.Kafka
	sink.Format = wire.Debezium
	sink.Prefix = c.take("topic.prefix", "mongodb.name")
	if sink.Prefix == "" {
		c.refuse("topic.prefix", "is missing")
	}
	c.debeziumSource()
	watched := c.debeziumSelection()

	entry := collection{Operations: c.debeziumOperations()}
	entry.Match, entry.Drop = c.pipeline("cursor.pipeline")
	c.choose("cursor.pipeline.order", "internal_first", "user_first")
	mode := c.choose("snapshot.mode", "initial", "when_needed", "always", "no_data", "never")
	copies := mode != "no_data" && mode != "never"
	copied := c.selection(true, false, "snapshot.include.collection.list")
	entry.Snapshot = copies && copied == nil

	tombstones := !c.isFalse("tombstones.on.delete")
	sink.Transactions = c.isTrue("provide.transaction.metadata")
	converters := c.converters(jsonWithSchema)
	c.transforms(&entry, converters)
	if sink.Format == wire.Debezium {
		c.debeziumSchema(converters, watched)
		if !tombstones {
			sink.Tombstones = new(false)
		}
	} else if sink.Transactions {
		c.refuse("provide.transaction.metadata", "a document alone has no place for it")
	}

	c.watch(watched, entry)
	if copies && copied != nil {
		c.copyOnly(c.within(watched, copied, "snapshot.include.collection.list"))
	}
	c.excludeFields(watched)
	c.choose("topic.naming.strategy", "io.debezium.schema.DefaultTopicNamingStrategy")
	delimiter := cmp.Or(c.take("topic.delimiter"), ".")
	if sink.Topic == "" {
		c.nameTopics(watched, func(ns event.Namespace) string {
			return connect.LegalInTopic(strings.Join([]string{sink.Prefix, ns.DB, ns.Collection}, delimiter))
		})
	}
}

func (c *conversion) debeziumSource() {
	uri := c.takeWithReferences("mongodb.connection.string")
	var parameters []string
	if hosts := c.takeWithReferences("mongodb.hosts"); uri == "" && hosts != "" {
		set, addresses, hasSet := strings.Cut(hosts, "/")
		uri = "mongodb://" + hosts
		if hasSet {
			uri = "mongodb://" + addresses
			parameters = append(parameters, "replicaSet="+set)
		}
	}
	user := c.takeWithReferences("mongodb.user")
	if source := c.take("mongodb.authsource"); user != "" && !strings.Contains(uri, "authSource=") {
		parameters = append(parameters, "authSource="+cmp.Or(source, "admin"))
	}
	if c.isTrue("mongodb.ssl.enabled") {
		parameters = append(parameters, "tls=true")
	}
	if len(c.takeAll("mongodb.ssl.")) > 0 {
		c.note("the other mongodb.ssl options are left out; give certificates in PEM, as tlsCAFile in source.uri")
	}
	source := &c.out.Source
	password := c.takeWithReferences("mongodb.password")
	source.URI = c.mongoURI("mongodb.connection.string", uri, user, password, parameters...)

	mode := c.choose("capture.mode", "change_streams_update_full", "change_streams",
		"change_streams_update_full_with_pre_image", "change_streams_with_pre_image")
	source.After = event.ImageLookup
	if c.choose("capture.mode.full.update.type", "lookup", "post_image") == "post_image" {
		source.After = event.ImageWhenAvailable
	}
	if !strings.Contains(mode, "update_full") {
		source.After = event.ImageOff
	}
	if strings.HasSuffix(mode, "pre_image") {
		source.Before = event.ImageWhenAvailable
	}
	if c.take("capture.start.op.time") != "" {
		c.note("capture.start.op.time is left out; set source.start or source.start_after")
	}
}

func (c *conversion) debeziumSelection() []rules.Pattern {
	regular := c.choose("filters.match.mode", "regex", "literal") == "regex"
	watched := c.within(everything, c.selection(regular, false, "collection.include.list", "collection.whitelist"), "")
	databases := c.selection(regular, true, "database.include.list", "database.whitelist")
	watched = c.within(watched, databases, "database.include.list")
	if scope := c.choose("capture.scope", "deployment", "database", "collection"); scope != "deployment" {
		watched = c.within(watched, c.selection(false, scope == "database", "capture.target"), "capture.target")
	}
	excluded := slices.Concat(c.selection(regular, true, "database.exclude.list", "database.blacklist"),
		c.selection(regular, false, "collection.exclude.list", "collection.blacklist"))
	// Debezium never publishes the collection through which it is signalled.
	for _, p := range append(excluded, c.selection(false, false, "signal.data.collection")...) {
		watched = slices.DeleteFunc(watched, p.Contains)
		if slices.ContainsFunc(watched, p.Overlaps) {
			c.out.Source.Exclude = append(c.out.Source.Exclude, literally(p.String()))
		}
	}
	c.note("Debezium matches names in any letter case, and Tailrace as they are written; " +
		"tailrace check warns of a name that no collection has")
	return watched
}

// debeziumOperations returns the operations that skipped.operations leaves, or nil if it leaves them all.
func (c *conversion) debeziumOperations() []event.Op {
	skippedBy := map[string][]event.Op{
		"c": {event.Insert}, "u": {event.Update, event.Replace}, "d": {event.Delete}, "t": {}, "none": {},
	}
	operations := event.DocumentOps()
	for _, letter := range list(c.take("skipped.operations")) {
		skipped, known := skippedBy[strings.ToLower(letter)]
		if !known {
			c.refuse("skipped.operations", "%q is no operation", letter)
		}
		operations = slices.DeleteFunc(operations, func(op event.Op) bool { return slices.Contains(skipped, op) })
	}
	switch len(operations) {
	case 0:
		c.refuse("skipped.operations", "it skips them all")
	case len(event.DocumentOps()):
		return nil
	}
	return operations
}

func (c *conversion) debeziumSchema(converters converters, watched []rules.Pattern) {
	sink := &c.out.Sink.Kafka
	schemas := map[converter]wire.Schema{jsonWithSchema: wire.Embedded, plainJSON: "", avro: wire.Avro}
	schema, known := schemas[converters.value]
	sink.Schema = schema
	if !known {
		c.refuse("value.converter", "Debezium's envelope is written only as by the JSON or the Avro converter")
	} else if converters.key != converters.value {
		c.refuse("key.converter", "it differs from value.converter, and Tailrace writes keys as it does values; "+
			"if the documents may change partition, give it the same")
	}
	if schema == wire.Avro {
		sink.Registry = converters.registry
	}
	isAdjusted := func(p rules.Pattern) bool {
		names := strings.ReplaceAll(sink.Prefix+"."+p.String(), "*", "x")
		return slices.ContainsFunc(
			strings.Split(names, "."),
			func(name string) bool { return avrobson.Name(name) != name },
		)
	}
	adjusts := c.choose("schema.name.adjustment.mode", "none", "avro") == "avro"
	if adjusts && schema == wire.Embedded && slices.ContainsFunc(watched, isAdjusted) {
		c.refuse("schema.name.adjustment.mode", "it changes the names of embedded schemas, and so the keys")
	}
	c.choose("field.name.adjustment.mode", "none", "avro")
}

// excludeFields makes entries that only hide, as "*.*.field" must not watch everything.
func (c *conversion) excludeFields(watched []rules.Pattern) {
	const option = "field.exclude.list"
	for _, item := range list(c.take(option, "field.blacklist")) {
		names := strings.SplitN(item, ".", 3)
		if len(names) < 3 {
			c.refuse(option, "%q is not database.collection.field", item)
			continue
		}
		pattern, errPattern := rules.ParsePattern(names[0] + "." + names[1])
		if _, errPath := rules.ParsePath(names[2]); errPattern != nil || errPath != nil {
			c.refuse(option, "%q: %v", item, cmp.Or(errPattern, errPath))
			continue
		}
		hide := func(p rules.Pattern) {
			entry := c.out.entry(literally(p.String()))
			entry.Drop = append(slices.Clip(entry.Drop), literally(names[2]))
		}
		if slices.ContainsFunc(watched, pattern.Overlaps) {
			hide(pattern)
			c.note("a field is hidden only in a collection whose name has the letter case that %s gives it, "+
				"though Debezium takes any; do not go past a warning of tailrace check about that", option)
		}
		inLowerCase := rules.PatternOf(strings.ToLower(pattern.String()))
		for _, p := range watched {
			switch other := rules.PatternOf(strings.ToLower(p.String())); {
			case pattern.Contains(p):
			case inLowerCase.Contains(other):
				hide(p)
			case inLowerCase.Overlaps(other) && !pattern.Overlaps(p):
				c.refuse(option, "%s and %s differ in letter case; write both as MongoDB has them", pattern, p)
			}
		}
	}
}

func (c *conversion) copyOnly(patterns []rules.Pattern) {
	for _, p := range patterns {
		c.out.entry(literally(p.String())).Snapshot = true
	}
}
