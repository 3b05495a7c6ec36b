// Package wire defines what publisher and consumer must agree on: subjects, topics,
// headers, formats and references to large messages.
package wire

// The headers of every message.
const (
	HeaderID          = "Tailrace-Id"
	HeaderOp          = "Tailrace-Op"
	HeaderNamespace   = "Tailrace-Ns"
	HeaderContentType = "Content-Type"
	HeaderFormat      = "Tailrace-Format"
	// HeaderOrder sorts as the stream does.
	HeaderOrder = "Tailrace-Order"
)

// The headers of some messages.
const (
	// HeaderTrigger is on the rows of a rescan, and names the one trigger that they fire.
	HeaderTrigger = "Tailrace-Trigger"
	// HeaderRef marks a stub, and holds the name of the large message it stands for.
	HeaderRef = "Tailrace-Ref"
	// HeaderRefOffset is where that message's first chunk is in the side topic.
	HeaderRefOffset = "Tailrace-Ref-Offset"
	// HeaderHashKey names the redaction key that made the hashes of a document.
	HeaderHashKey = "Tailrace-Hash-Key"
	// HeaderKey holds the key on a broker whose messages have none.
	HeaderKey = "Tailrace-Key"
	// HeaderWriter names the pipeline that wrote a Kafka record, where that may have to remove its key later.
	HeaderWriter = "Tailrace-Writer"
	// HeaderFollows says where the writer of a position believed the destination to end.
	HeaderFollows = "Tailrace-Follows"
)

// Format is the encoding of a message body.
type Format string

// The formats.
const (
	JSON          Format = "json"
	CanonicalJSON Format = "json_canonical"
	BSON          Format = "bson"
	Debezium      Format = "debezium"
	CloudEvents   Format = "cloudevents"
	Document      Format = "document"
	MongoDBKafka  Format = "mongodb_kafka"
)

// IsForeign reports whether other people's programs read the format. Those know neither markers nor stubs.
func (f Format) IsForeign() bool { return f == Debezium || f == Document || f == MongoDBKafka }

// Values is how a format of JSON writes BSON's types.
type Values string

// The kinds of Values.
const (
	Relaxed   Values = "relaxed"
	Canonical Values = "canonical"
	Plain     Values = "plain"
	// Legacy is the old strict mode, in which MongoDB's Kafka connector writes.
	Legacy Values = "legacy"
)

// TakesValues reports whether the format leaves that choice.
func (f Format) TakesValues() bool { return f == JSON || f == CloudEvents || f == Document }

// Schema is how a message says what its fields are.
type Schema string

// The kinds of Schema.
const (
	NoSchema Schema = "none"
	Embedded Schema = "embedded"
	Avro     Schema = "avro"
)

// The values of the Content-Type header.
const (
	ContentJSON        = "application/json"
	ContentBSON        = "application/bson"
	ContentCloudEvents = "application/cloudevents+json"
	ContentAvro        = "application/avro"
	ContentText        = "text/plain"
	ContentBinary      = "application/octet-stream"
)

// ContentType returns the Content-Type of a body in format f.
func (f Format) ContentType() string {
	switch f {
	case BSON:
		return ContentBSON
	case CloudEvents:
		return ContentCloudEvents
	default:
		return ContentJSON
	}
}

// RefField is the member of a stub's body that holds its Ref.
const RefField = "tailraceRef"

// Ref says where the body of a large message is stored.
type Ref struct {
	Bucket string `bson:"bucket,omitempty"`
	Topic  string `bson:"topic,omitempty"`
	Name   string `bson:"name"`
	Bytes  int64  `bson:"bytes"`
	SHA256 string `bson:"sha256"`
}

// Bucket names the object store that holds a stream's large messages.
func Bucket(stream string) string { return stream + "_LARGE" }
