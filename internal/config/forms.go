package config

import (
	"net/url"
	"slices"
	"strings"

	"tailrace/internal/avrobson"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/textfile"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/pipeline/output"
)

// UsesAvro reports whether any of the sink's collections may be in Avro.
func (s *Sink) UsesAvro() bool {
	return s.Forms.Schema.Any(func(schema wire.Schema) bool { return schema == wire.Avro })
}

// HasMarkersApart reports whether its form keeps the markers out of any collection's subject or topic.
func (s *Sink) HasMarkersApart() bool {
	return s.IsTable() || s.Forms.Format.Any(wire.Format.IsForeign)
}

// MayWriteTombstones reports whether a Kafka sink writes tombstones for any collection.
func (s *Sink) MayWriteTombstones() bool {
	return s.TombstonesFor.Any(func(on bool) bool { return on }) ||
		s.Forms.Format.Any(func(f wire.Format) bool { return f == wire.Document })
}

// readSchemas checks the registry, and reads the schema files for a command that encodes.
func (c *checker) readSchemas(s *Sink) {
	c.checkRegistry(s)
	s.Forms.Schemas = map[string]*avrobson.Schema{}
	if c.need != NeedPipeline && c.need != NeedSource {
		return
	}
	read := func(key, path string) {
		if path == "" || s.Forms.Schemas[path] != nil {
			return
		}
		text, err := textfile.Read(path)
		if err == nil {
			s.Forms.Schemas[path], err = avrobson.Parse(text)
		}
		if err != nil {
			c.fail(key+".schema_file", "%s is no Avro schema that can be read: %v; "+
				"without this key, tailrace check --sample 100 proposes one", path, withoutPath(err))
		}
	}
	read(s.Section(), s.SchemaFile)
	for i, entry := range s.Collections {
		read(itemKey(s.key("collection"), i), entry.SchemaFile)
	}
}

func (c *checker) checkRegistry(s *Sink) {
	key, r := s.key("registry.url"), s.Registry
	address, err := url.Parse(r.URL)
	switch {
	case !s.UsesAvro():
		if c.mentions(s.key("registry")) {
			c.fail(s.key("registry"), `has no use without schema = "avro"`)
		}
	case r.URL == "":
		c.fail(key, `is required for schema = "avro"`)
	case err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "":
		c.fail(key, `want a URL such as "http://localhost:8081"`)
	case address.User != nil:
		c.fail(key, "has a login; give that as user and password")
	case r.Password != "" && r.User == "":
		c.fail(s.key("registry.user"), "is required, as there is a password")
	case c.mentions(s.key("registry.tls")) && address.Scheme != "https":
		c.fail(key, "must start with https://, as tls is set")
	case c.need.uses("sink"):
		_, err := r.TLS.Config()
		c.check(s.key("registry.tls"), err)
	}
}

// checkForm refuses a form whose messages would lack what their consumers read.
func (c *checker) checkForm(s *Sink, kind rules.Collection) {
	ns := kind.Namespace
	form := s.Forms.For(ns)
	if form.Schema == wire.Avro && s.OnTooLarge == output.Reference {
		c.fail(s.key("on_too_large"), "%q is in Avro, whose schema has no place for a reference", ns)
	}
	if s.Transactions && (form.Format == wire.Document || form.Format == wire.MongoDBKafka) {
		c.fail(s.key("transactions"), "the format %s of %q has no place for a change's transaction", form.Format, ns)
	}
	if form.Format != wire.Document {
		return
	}
	c.requireDocuments(s, kind, `format = "document"`)
	if s.Type == KafkaSink && c.isSet(s.key("tombstones")) && !s.Tombstones {
		c.fail(s.key("tombstones"), "in the format document a delete is a tombstone; to have none, "+
			"leave delete out of the operations of %q", ns)
	}
	// tailrace check goes on without a schema, so that --sample can propose one.
	if form.Schema == wire.Avro && form.Avro == nil && c.need == NeedPipeline {
		c.fail(s.key("schema_file"), "is required for %q; tailrace check --sample 100 proposes one", ns)
	}
	if form.Body == "" {
		return
	}
	if err := wire.Template("{doc." + form.Body + "}").Check(); err != nil {
		c.fail(s.key("body"), "%q: want one field, with no * and no array position", form.Body)
	} else if hidden := kind.Redaction.Start().Field([]byte(form.Body)); hidden.Action == rules.Drop {
		c.fail(s.key("body"), "the rules leave %q without %q", ns, form.Body)
	}
}

// requireDocuments is for a key under which consumers keep each message in place of its document.
func (c *checker) requireDocuments(s *Sink, kind rules.Collection, key string) {
	switch {
	case kind.Redaction.KeysOnly && s.Forms.Format.For(kind.Namespace) == wire.Document:
		c.fail(s.Section(), "%s needs the documents of %q, which keys_only leaves out", key, kind.Namespace)
	case kind.After == event.ImageOff && kind.Operations.Has(event.Update) && !kind.Redaction.KeysOnly:
		c.fail(s.Section(), `%s needs the document of each update, so the full_document of %q cannot be "off"`,
			key, kind.Namespace)
	}
}

// checkFormKeysAreUsed refuses a key that none of the collections within its reach has a use for.
func (c *checker) checkFormKeysAreUsed(s *Sink) {
	kinds := s.View.Kinds()
	check := func(table string, reach rules.Pattern, shape Shape) {
		var forms []encode.Form
		for _, kind := range kinds {
			if reach.Match(kind.Namespace) {
				forms = append(forms, s.Forms.For(kind.Namespace))
			}
		}
		require := func(key string, isSet bool, needs string, uses func(encode.Form) bool) {
			if isSet && forms != nil && !slices.ContainsFunc(forms, uses) {
				c.fail(table+"."+key, "has no use here; it is for %s", needs)
			}
		}
		require("values", shape.Values != "", "the formats json, cloudevents and document, without Avro",
			func(f encode.Form) bool { return f.Values != "" })
		require("body", shape.Body != "", "the format document, without Avro",
			func(f encode.Form) bool { return f.Body != "" })
		require("schema", shape.Schema == wire.Embedded, "the format debezium",
			func(f encode.Form) bool { return f.Schema != "" })
		require("schema", shape.Schema == wire.Avro, "the formats debezium and document",
			func(f encode.Form) bool { return f.Schema != "" })
		require("schema_file", shape.SchemaFile != "", `the format document with schema = "avro"`,
			func(f encode.Form) bool { return f.Schema == wire.Avro && f.Format == wire.Document })
	}
	check(s.Section(), rules.Pattern{DB: "*", Collection: "*"}, s.Shape)
	for i, entry := range s.Collections {
		check(itemKey(s.key("collection"), i), entry.Name, entry.Shape)
	}
}

// checkTable refuses what would keep the last message of each key from equalling the collection.
func (c *checker) checkTable(s *Sink, kind rules.Collection) {
	if !s.IsTable() {
		return
	}
	ns, retain := kind.Namespace, s.key("retain")
	c.requireDocuments(s, kind, `retain = "latest"`)
	destination, key := s.Routes.Destination.For(ns), s.Routes.Key.For(ns)
	policy := s.TopicConfigs[cleanupPolicy].For(ns)
	switch {
	case kind.Operations != rules.NewOpSet(event.DocumentOps()):
		c.fail(retain, "a table of %q needs all of its operations", ns)
	case kind.Match != "":
		c.fail(retain, "the match of %q holds changes back, so its table would go wrong; use where", ns)
	case destination.Has(wire.Op):
		c.fail(retain, "with {op} in %q, a document would have a last message for each operation", destination)
	case s.Type == NATSSink && (!destination.Has(wire.ID) || s.merges(destination, "")):
		c.fail(retain, "each document needs a subject of its own, and %q gives none; "+
			"put {id} in it, and {db} and {collection} where those differ", destination)
	case kind.Key == rules.WholeKey && (s.Type == NATSSink || key != ""):
		c.fail(retain, `{id} has only the _id, so the key of %q cannot be "document_key"`, ns)
	case s.Type == KafkaSink && key != "" && (!hasID(key) || s.merges(destination, key)):
		c.fail(retain, "each document needs a key of its own; put {id} in %q, "+
			"and {db} and {collection} where those differ within a topic", key)
	case s.Type == KafkaSink && c.isSet(s.key("tombstones")) && !s.Tombstones:
		c.fail(retain, "a table needs tombstones")
	case policy != "" && policy != "compact":
		c.fail(retain, "a table's %s is compact, not %s", cleanupPolicy, policy)
	}
}

func hasID(t wire.Template) bool {
	return t.Has(wire.ID) || slices.Contains(t.Paths(), string(rules.IDPath))
}

// merges reports whether a subject, or a topic and a key, can be the same for documents of two collections.
func (s *Sink) merges(destination, key wire.Template) bool {
	t := destination + key
	var users []event.Namespace
	for _, kind := range s.View.Kinds() {
		if s.Routes.Destination.For(kind.Namespace) == destination {
			users = append(users, kind.Namespace)
		}
	}
	return slices.ContainsFunc(users, func(ns event.Namespace) bool {
		manyDBs := ns.DB != users[0].DB || strings.Contains(ns.DB, "*")
		manyCollections := ns.Collection != users[0].Collection || strings.Contains(ns.Collection, "*")
		return manyDBs && !t.Has(wire.DB) || manyCollections && !t.Has(wire.Collection)
	})
}

// KeyHidesID reports whether the messages of some of a pattern's collections do not say which document they are about.
func (s *Sink) KeyHidesID(read rules.Pattern) bool {
	onlyInKey := func(f wire.Format) bool { return f == wire.Debezium || f == wire.Document }
	return s.Forms.Format.AnyWithin(read, onlyInKey) &&
		s.Routes.Key.AnyWithin(read, func(t wire.Template) bool { return t != "" })
}

// checkFormat is for a service that reads the changes of a sink's collections that some patterns match.
func (c *checker) checkFormat(s *Sink, read ...rules.Pattern) {
	const fix = "; have it read another sink"
	for _, pattern := range read {
		isDocument := s.Forms.Format.AnyWithin(pattern, func(f wire.Format) bool { return f == wire.Document })
		isAvro := s.Forms.Schema.AnyWithin(pattern, func(schema wire.Schema) bool { return schema == wire.Avro })
		switch {
		case s.KeyHidesID(pattern):
			c.fail(s.key("key"), "this command needs each change's _id, "+
				"which this format has only in its usual key"+fix)
		case isDocument && s.Forms.Body.AnyWithin(pattern, func(path string) bool { return path != "" }):
			c.fail(s.key("body"), "this command needs the documents, and not one of their fields"+fix)
		case isDocument && isAvro:
			c.fail(s.key("schema"), "this command needs the documents with MongoDB's names and types, "+
				"which Avro does not keep"+fix)
		}
	}
}
