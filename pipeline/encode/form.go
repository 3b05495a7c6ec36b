package encode

import (
	"tailrace/internal/avrobson"
	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Form is a format, with all else that its messages depend on. The zero values are the defaults.
type Form struct {
	Format wire.Format
	Values wire.Values
	// Body is the path of the one field that the format document sends.
	Body   string
	Schema wire.Schema
	// Avro is for the format document.
	Avro *avrobson.Schema
	// Origin names the publisher in the formats that have a place for that.
	Origin string
	// Namespace gives debezium's schemas their names. It is zero for the bounds of transactions.
	Namespace event.Namespace
	// TextKeys says that a key goes into a header.
	TextKeys bool
	// UpdatesMayAdd says that a consumer may get an update of a document that it does not have.
	UpdatesMayAdd bool
}

// Mode returns how the form writes a document in JSON.
func (f Form) Mode() extjson.Mode {
	switch {
	case f.Format == wire.CanonicalJSON || f.Format == wire.BSON:
		return extjson.Canonical
	case f.Format == wire.Debezium || f.Format == wire.MongoDBKafka || f.Values == wire.Legacy:
		return extjson.Legacy
	case f.Values == wire.Canonical:
		return extjson.Canonical
	case f.Values == wire.Plain:
		return extjson.Plain
	}
	return extjson.Relaxed
}

// Forms is one sink's forms, by collection.
type Forms struct {
	Format rules.Setting[wire.Format]
	Values rules.Setting[wire.Values]
	Body   rules.Setting[string]
	Schema rules.Setting[wire.Schema]
	// SchemaFile names one of Schemas.
	SchemaFile rules.Setting[string]
	Schemas    map[string]*avrobson.Schema
	// Origin and TextKeys are as in Form.
	Origin   string
	TextKeys bool
}

// For returns a collection's form. A key that its format has no use for is left out, as it is for the sink's other
// collections.
func (fs Forms) For(ns event.Namespace) Form {
	format := fs.Format.For(ns)
	f := Form{Format: format, Origin: fs.Origin, Namespace: ns, TextKeys: fs.TextKeys}
	schema := fs.Schema.For(ns)
	switch {
	case format == wire.Debezium:
		f.Schema = schema
	case format == wire.Document && schema == wire.Avro:
		f.Schema = schema
		f.Avro = fs.Schemas[fs.SchemaFile.For(ns)]
	case format == wire.Document:
		f.Body = fs.Body.For(ns)
		f.Values = fs.Values.For(ns)
	case format.TakesValues():
		f.Values = fs.Values.For(ns)
	}
	return f
}

// OfTransactions returns the form of the bounds of transactions.
func (fs Forms) OfTransactions() Form {
	f := Form{Format: fs.Format.Default, Values: fs.Values.Default, Origin: fs.Origin, TextKeys: fs.TextKeys}
	if f.Format == wire.Debezium {
		f.Schema = fs.Schema.Default
	}
	return f
}
