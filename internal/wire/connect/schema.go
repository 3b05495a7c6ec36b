// Package connect has the schemas of Debezium's messages, as Kafka Connect's converters write them.
package connect

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"tailrace/internal/avrobson"
	"tailrace/internal/event"
)

// Schema is a schema of Kafka Connect. Its members are in the order in which Connect's JSON converter writes
// them, as a key's bytes decide its partition.
type Schema struct {
	Type       string          `json:"type"`
	Fields     []Schema        `json:"fields,omitempty"`
	Items      *Schema         `json:"items,omitempty"`
	Optional   bool            `json:"optional"`
	Name       string          `json:"name,omitempty"`
	Version    int             `json:"version,omitempty"`
	Parameters *enumParameters `json:"parameters,omitempty"`
	Default    string          `json:"default,omitempty"`
	// Field is its name in the struct that it is part of.
	Field string `json:"field,omitempty"`
}

type enumParameters struct {
	Allowed string `json:"allowed"`
}

func required(kind, field string) Schema { return Schema{Type: kind, Field: field} }

func optional(kind, field string) Schema {
	return Schema{Type: kind, Field: field, Optional: true}
}

func (s Schema) named(name string, fields ...Schema) Schema {
	s.Name = name
	s.Version = 1
	s.Fields = fields
	return s
}

func arrayOf(field string, items Schema) Schema {
	return Schema{Type: "array", Items: &items, Optional: true, Field: field}
}

func jsonText(field string) Schema {
	return optional("string", field).named("io.debezium.data.Json")
}

var notInTopic = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// LegalInTopic returns a name as Debezium has it in a topic, after which it names the schemas too.
func LegalInTopic(name string) string { return notInTopic.ReplaceAllString(name, "_") }

// Debezium returns the schemas of a collection's messages, or of the bounds of transactions if ns is zero.
func Debezium(prefix string, ns event.Namespace) (key, value Schema) {
	id := required("string", "id")
	if ns == (event.Namespace{}) {
		const common = "io.debezium.connector.common.TransactionMetadata"
		count := required("struct", "").named("event.collection",
			required("string", "data_collection"), required("int64", "event_count"))
		count.Optional = true
		return required("struct", "").named(common+"Key", id), required("struct", "").named(common+"Value",
			required("string", "status"), id, optional("int64", "event_count"),
			arrayOf("data_collections", count), required("int64", "ts_ms"))
	}
	topic := LegalInTopic(prefix + "." + ns.String())
	key = Schema{Type: "struct", Name: topic + ".Key", Fields: []Schema{id}}
	return key, Schema{Type: "struct", Name: topic + ".Envelope", Fields: []Schema{
		jsonText("before"), jsonText("after"), descriptionSchema(), sourceSchema(),
		optional("string", "op"), optional("int64", "ts_ms"),
		optional("struct", "transaction").named("event.block",
			id, required("int64", "total_order"), required("int64", "data_collection_order")),
	}}
}

func descriptionSchema() Schema {
	const changeStream = "io.debezium.connector.mongodb.changestream."
	truncated := required("struct", "").named(changeStream+"truncatedarray",
		required("string", "field"), required("int32", "size"))
	return optional("struct", "updateDescription").named(changeStream+"updatedescription",
		arrayOf("removedFields", required("string", "")), jsonText("updatedFields"),
		arrayOf("truncatedArrays", truncated))
}

func sourceSchema() Schema {
	snapshot := optional("string", "snapshot").named("io.debezium.data.Enum")
	snapshot.Default = "false"
	snapshot.Parameters = &enumParameters{
		Allowed: "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental",
	}
	return required("struct", "source").named("io.debezium.connector.mongo.Source",
		required("string", "version"), required("string", "connector"), required("string", "name"),
		required("int64", "ts_ms"), snapshot, required("string", "db"), optional("string", "sequence"),
		optional("int64", "ts_us"), optional("int64", "ts_ns"), required("string", "collection"),
		required("int32", "ord"), optional("string", "lsid"), optional("int64", "txnNumber"),
		optional("int64", "wallTime"))
}

// JSON returns the schema as it is embedded in a message.
func (s Schema) JSON() string { return string(marshal(s)) }

// marshal is for this file's types, which always have a form.
func marshal[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value)
	return text
}

// avroType is a type as Confluent's Avro converter writes it, with what it needs to make the Connect schema again.
type avroType struct {
	Type       string          `json:"type"`
	Name       string          `json:"name,omitempty"`
	Namespace  string          `json:"namespace,omitempty"`
	Fields     []avroField     `json:"fields,omitempty"`
	Items      json.RawMessage `json:"items,omitempty"`
	Version    int             `json:"connect.version,omitempty"`
	Parameters *enumParameters `json:"connect.parameters,omitempty"`
	Default    string          `json:"connect.default,omitempty"`
	Connect    string          `json:"connect.name,omitempty"`
}

type avroField struct {
	Name    string          `json:"name"`
	Type    json.RawMessage `json:"type"`
	Default json.RawMessage `json:"default,omitempty"`
}

var avroNames = map[string]string{"struct": "record", "int32": "int", "int64": "long"}

// Avro returns the schema in Avro's JSON. What is optional is a union whose first branch is its default's.
func (s Schema) Avro() string {
	t := avroType{
		Type: cmp.Or(avroNames[s.Type], s.Type), Version: s.Version, Parameters: s.Parameters, Default: s.Default,
		Connect: s.Name,
	}
	if s.Items != nil {
		t.Items = json.RawMessage(s.Items.Avro())
	}
	if s.Type == "struct" {
		names := strings.Split(s.Name, ".")
		for i := range names {
			names[i] = avrobson.Name(names[i])
		}
		t.Connect = strings.Join(names, ".")
		t.Name = names[len(names)-1]
		t.Namespace = strings.Join(names[:len(names)-1], ".")
	}
	for _, from := range s.Fields {
		f := avroField{Name: from.Field, Type: json.RawMessage(from.Avro())}
		if from.Default != "" {
			f.Default = marshal(from.Default)
		} else if from.Optional {
			f.Default = json.RawMessage("null")
		}
		t.Fields = append(t.Fields, f)
	}
	text := string(marshal(t))
	if s.Name == "" && s.Items == nil {
		text = string(marshal(t.Type))
	}
	switch {
	case !s.Optional:
		return text
	case s.Default != "":
		return "[" + text + `,"null"]`
	}
	return `["null",` + text + "]"
}

// DebeziumAvro returns the Avro schema of a message with an operation. Those of two collections differ only in a name,
// which is not in the data.
func DebeziumAvro(op event.Op) string {
	ns := event.Namespace{DB: "db", Collection: "collection"}
	if op.OfTransaction() {
		ns = event.Namespace{}
	}
	_, value := Debezium("prefix", ns)
	return value.Avro()
}
