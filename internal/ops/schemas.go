package ops

import (
	"cmp"
	"context"
	"encoding/json"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/avrobson"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/pipeline/redact"
)

// ProposedSchema is an Avro schema that fits some of a collection's documents, as one sink gets them.
type ProposedSchema struct {
	Collection string          `json:"collection"`
	Sink       string          `json:"sink"`
	Schema     json.RawMessage `json:"schema"`
}

// checkSchemas requires a schema for each collection whose documents go out in Avro, and with a sample proposes one.
func (c Check) checkSchemas(ctx context.Context, r *Report, existing []event.Namespace) {
	for _, sink := range c.Sinks {
		inAvro := func(ns event.Namespace) bool {
			form := sink.Forms.For(ns)
			return sink.View.Selects(ns) && form.Format == wire.Document && form.Schema == wire.Avro
		}
		for _, kind := range sink.View.Kinds() {
			if ns := kind.Namespace; inAvro(ns) && sink.Forms.For(ns).Avro == nil {
				r.Failed(fault.Fatalf("%s on %s has no Avro schema", ns, sink.Name).
					Fixf("save the one that tailrace check --sample 100 proposes, and name it in schema_file"))
			}
		}
		for _, ns := range existing {
			if c.Sample > 0 && inAvro(ns) {
				r.Failed(c.proposeSchema(ctx, r, sink, ns))
			}
		}
	}
}

// proposeSchema adds a schema to the report if a collection has none, or one that some of its documents do not fit.
func (c Check) proposeSchema(ctx context.Context, r *Report, sink SinkRules, ns event.Namespace) error {
	var proposal avrobson.Proposal
	var misfit, unsupported error
	schema := sink.Forms.For(ns).Avro
	redactor := redact.NewChain(sink.View, ns, c.Keys)
	examined := 0
	visit := func(id bson.RawValue, document bson.Raw) error {
		fields, err := redactor.Event(insertEvent(ns, id, document))
		if err != nil {
			return err
		}
		_, published, _ := rawbson.Cut(fields, "fullDocument")
		examined++
		unsupported = cmp.Or(proposal.Add(published.Data), unsupported)
		if schema != nil && misfit == nil {
			_, misfit = schema.Append(nil, published.Data)
		}
		return nil
	}
	if err := c.Documents.Sample(ctx, c.Rules.For(ns), max(c.Sample, minExamined), visit); err != nil {
		return err
	}
	switch {
	case examined == 0 && schema == nil:
		r.Warn("%s has no document from which to propose an Avro schema", ns)
	case unsupported != nil:
		r.Warn("%s on %s: %v; drop it", ns, sink.Name, unsupported)
	case misfit != nil:
		r.Warn("%s on %s: a document does not fit the Avro schema, and would stop the sink: %v", ns, sink.Name, misfit)
	}
	if examined == 0 || schema != nil && misfit == nil {
		return nil
	}
	text, err := proposal.Schema(ns.Collection)
	r.Schemas = append(r.Schemas, ProposedSchema{Collection: ns.String(), Sink: sink.Name, Schema: text})
	return err
}
