package config

import (
	"cmp"
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// buildViews works out what each sink gets of the shared rules, and checks its templates against that.
func (c *checker) buildViews() {
	// Templates with mistakes cannot be filled in.
	wellFormed := len(c.problems) == 0
	sinks := c.config.Sinks()
	for _, s := range sinks {
		c.buildView(s)
		if wellFormed {
			for _, kind := range s.View.Kinds() {
				c.checkFields(s, kind)
				c.checkKind(s, kind)
				c.checkMoves(s, kind)
				c.checkForm(s, kind)
				c.checkTable(s, kind)
			}
			c.checkFormKeysAreUsed(s)
		}
	}
	for i, s := range sinks {
		for _, earlier := range sinks[:i] {
			if wellFormed {
				c.checkApart(earlier, s)
			}
		}
	}
}

func (c *checker) buildView(s *Sink) {
	var entries []rules.Entry
	for i, from := range s.Collections {
		if from.Name != (rules.Pattern{}) {
			c.config.Rules.NamedBySinks = append(c.config.Rules.NamedBySinks, from.Name)
			entries = append(entries, rules.Entry{
				Pattern: from.Name, Operations: from.Operations, Snapshot: from.Snapshot,
				RulesOnly: !from.watches(),
				Redaction: c.buildRedaction(itemKey(s.key("collection"), i), from.Hiding),
			})
		}
	}
	view, errs := rules.NewView(c.config.Rules, entries)
	c.failEntries(s.key("collection"), errs)
	view.Placement = s.Routes.Placement()
	if s.IsTable() {
		// A table in another form needs all its documents again, and perhaps under other keys.
		view.Placement = append(view.Placement,
			route.AsText(s.Forms.Format), route.AsText(s.Forms.Schema, wire.NoSchema),
			route.AsText(s.Forms.Values, wire.Relaxed), route.AsText(s.Forms.Body))
		// After the entries' own choices. Without a copy, a table would have only the documents that change.
		everything := rules.Choice[bool]{Pattern: rules.Pattern{DB: "*", Collection: "*"}, Value: true}
		view.Snapshot.Choices = append(view.Snapshot.Choices, everything)
	}
	s.View = view
	if s.Transactions && s.Routes.Destination.Any(func(t wire.Template) bool { return t.Has(wire.Doc) }) {
		c.warn("%s has transactions beside {doc.…}: an end counts every value's changes, "+
			"so a consumer of only one value cannot wait for that count", s.Section())
	}
}

// checkFields refuses a template that would route by what the sink hides.
func (c *checker) checkFields(s *Sink, kind rules.Collection) {
	for _, path := range s.Routes.For(kind).Paths() {
		if why := kind.Redaction.Withholds(rules.Path(path)); why != "" {
			c.fail(s.Section(), "{doc.%s} has no value in %q, because %s; hash the field, or use another",
				path, kind.Namespace, why)
		}
	}
}

// checkMoves refuses what would leave a document with consumers who could never be told to remove it.
func (c *checker) checkMoves(s *Sink, kind rules.Collection) {
	ns, takes := kind.Namespace, kind.Operations.Has
	for _, path := range s.Routes.For(kind).PlacingFields() {
		if takes(event.Delete) && (!takes(event.Update) || !takes(event.Replace)) {
			c.fail(s.Section(), "a delete in %q would not reach those who had the document before {doc.%s} changed; "+
				"add update and replace to its operations", ns, path)
		}
		if kind.Ignored.Meets(rules.Path(path)) {
			c.fail(s.Section(), "%q ignores updates to %q, so {doc.%[2]s} would miss documents that move", ns, path)
		}
	}
	key := s.Routes.Key.For(ns)
	lacksID := key != "" && !hasID(key)
	removes := takes(event.Update) || takes(event.Replace) || takes(event.Delete)
	if lacksID && removes && s.Forms.Format.For(ns) == wire.Debezium {
		c.fail(s.key("key"), `in the format debezium only the key says which document of %q is gone; `+
			`put {id} in it, or set operations = ["insert"]`, ns)
	}
}

// checkKind finds keys that are valid alone, and cannot work together for one kind of collection.
func (c *checker) checkKind(s *Sink, kind rules.Collection) {
	ns := kind.Namespace
	usesPartition := s.Routes.Destination.For(ns).Has(wire.Partition)
	for _, header := range s.Routes.Headers {
		usesPartition = usesPartition || header.For(ns).Has(wire.Partition)
	}
	switch {
	case usesPartition && s.Type == KafkaSink:
		c.fail(s.key("headers"), "{partition} is for NATS; a Kafka record has its partition already")
	case usesPartition && s.Routes.Partitions.For(ns) == 0:
		c.fail(s.key("partitions"), "is required, as %q has {partition} in a template", ns)
	}

	if form := s.keyOf(ns); form != "" && keyTemplate(form) == "" && rules.Key(form) != cmp.Or(kind.Key, "_id") {
		c.fail(s.key("key"), "%q is the same on every sink; set it for %q in a [[collection]]", form, ns)
	}

	// A lookup after a crash may find another document, and the counts would not be those of what was published.
	filtersByDocument := kind.Where != "" || kind.MatchTestsLookup()
	if s.Transactions && filtersByDocument && kind.After == event.ImageLookup {
		c.fail(s.key("transactions"), `%q is filtered by documents that are looked up later, so a transaction's `+
			`counts could be wrong; give it full_document = "required"`, ns)
	}
}

// keyOf returns a collection's key as it is written.
func (s *Sink) keyOf(ns event.Namespace) wire.Template {
	keys := rules.Setting[wire.Template]{Default: s.Key}
	for _, entry := range s.Collections {
		if entry.Key != "" {
			keys.Add(entry.Name, entry.Key)
		}
	}
	return keys.For(ns)
}

// MayGet reports whether the sink's entries leave it any of a pattern.
func (s *Sink) MayGet(read rules.Pattern) bool {
	gets := func(e SinkCollection) bool { return e.watches() && e.Name.Overlaps(read) }
	return !slices.ContainsFunc(s.Collections, SinkCollection.watches) || slices.ContainsFunc(s.Collections, gets)
}

// checkGets refuses to read from a sink what its entries keep from it.
func (c *checker) checkGets(s *Sink, key string, read rules.Pattern) {
	if read != (rules.Pattern{}) && !s.MayGet(read) {
		c.fail(key, "the sink %s gets nothing of %q; add a [[%s]] for it", s.Name, read, s.key("collection"))
	}
}
