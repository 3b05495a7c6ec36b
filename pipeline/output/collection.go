package output

import (
	"tailrace/internal/event"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/pipeline/redact"
	"tailrace/sink"
)

// collection is what is worked out once for each namespace on one sink.
type collection struct {
	rules rules.Collection
	// selected says that the sink gets it whenever it is watched.
	selected bool
	// redactor hides what the sink's own rules do, or is nil.
	redactor *redact.Redactor
	// route is nil if it has no templates.
	route *route.Route
	// format is the configured one, and fallback that for the operations which it has no form for.
	format, fallback format
	tombstones       bool
	// hashKey is nil, or the one header that names the key of its hashes.
	hashKey []sink.Header
}

// collections is a cache, as finding a namespace's rules is too slow to do for every event.
type collections struct {
	config Config
	byName map[event.Namespace]*collection
	last   *collection
}

// maxCached bounds the caches, which short-lived collections would fill without end.
const maxCached = 20_000

func (cs *collections) of(ns event.Namespace) *collection {
	if cs.last == nil || cs.last.rules.Namespace != ns {
		cs.last = cs.byName[ns]
	}
	if cs.last != nil {
		return cs.last
	}
	if cs.byName == nil || len(cs.byName) >= maxCached {
		cs.byName = map[event.Namespace]*collection{}
	}
	config := &cs.config
	c := &collection{
		rules:      config.View.For(ns),
		selected:   config.View.Selects(ns),
		tombstones: config.Tombstones.For(ns),
	}
	c.route = config.Routes.For(c.rules)
	form := config.Forms.For(ns)
	// An update can bring a document into a filter, or to another subject, topic or key.
	form.UpdatesMayAdd = c.rules.Where != "" || c.rules.Match != "" || c.rules.Key == rules.WholeKey ||
		c.route.PlacesByFields()
	c.format = config.newFormat(form)
	c.fallback = c.format
	if form.Format.IsForeign() {
		c.fallback = config.newFormat(encode.Form{Format: wire.JSON})
	}
	if own := config.View.OwnRedaction(ns); !own.Empty() {
		c.redactor = redact.New(own, config.Keys.NewMAC())
	}
	if c.rules.Redaction.Paths(rules.Hash) != nil {
		c.hashKey = []sink.Header{{Name: wire.HeaderHashKey, Value: config.Keys.Fingerprint()}}
	}
	cs.byName[ns] = c
	cs.last = c
	return c
}

// takes reports whether the sink gets the collection's messages of an operation.
func (c *collection) takes(change *event.Change) bool {
	if !c.selected {
		return false
	}
	if change.Position.Count > 0 {
		return true // it is a row or a repair
	}
	switch operations := c.rules.Operations; change.Op {
	case event.Insert, event.Update, event.Replace, event.Delete:
		return operations.Has(change.Op)
	case event.Leave:
		// It is made from an update or a replace, and does the work of a delete.
		return operations.Has(event.Update) || operations.Has(event.Replace) || operations.Has(event.Delete)
	default:
		return true
	}
}

// lacksDocument reports whether a change has no document, although its consumers keep nothing else.
func (c *collection) lacksDocument(change *event.Change) bool {
	return c.format.needsDocument && change.Op == event.Update && encode.DocumentOf(change).Type == 0
}

// formatOf returns the format of an operation, and whether it may go to the collection's subject or topic. A marker
// may not if those consumers could not read it, or would take it for a document.
func (c *collection) formatOf(op event.Op) (f *format, configured bool) {
	if c.format.documentsOnly && op.WholeCollection() {
		return &c.fallback, false
	}
	return &c.format, true
}

// format is an encoder, with how this output uses it.
type format struct {
	// inFormats says that its encoder has been added to its group's Formats.
	inFormats bool
	name      wire.Format
	encoder   encode.Encoder
	// typed is nil if every body has contentType.
	typed                encode.Typed
	contentType          string
	keyed, documentsOnly bool
	// needsDocument says that consumers keep each message in place of its document, and documentAlone is its trait.
	needsDocument, documentAlone bool
	stopsAtLarge                 bool
}

func (c *Config) newFormat(form encode.Form) format {
	encoder := encode.New(form)
	traits := encoder.Traits()
	typed, _ := encoder.(encode.Typed)
	return format{
		name:          form.Format,
		encoder:       encoder,
		typed:         typed,
		contentType:   traits.ContentType,
		keyed:         c.Keyed || c.Table || traits.AlwaysKeyed,
		documentsOnly: c.Table || traits.DocumentsOnly,
		needsDocument: c.Table || traits.DocumentAlone,
		documentAlone: traits.DocumentAlone,
		stopsAtLarge:  c.OnTooLarge.For(form.Format) == Stop,
	}
}
