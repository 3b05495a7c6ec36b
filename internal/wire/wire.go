// Package wire defines what publisher and consumer must agree on: subjects,
// headers, formats and references to large messages.
package wire

// The headers of every message.
const (
	HeaderID          = "Tailrace-Id"
	HeaderOp          = "Tailrace-Op"
	HeaderNamespace   = "Tailrace-Ns"
	HeaderContentType = "Content-Type"
)

// HeaderRef marks a stub, and holds the name of the large message it stands for.
const HeaderRef = "Tailrace-Ref"

// Format is the encoding of a message body.
type Format string

// The formats.
const (
	JSON          Format = "json"
	CanonicalJSON Format = "json_canonical"
	BSON          Format = "bson"
)

// The values of the Content-Type header.
const (
	ContentJSON = "application/json"
	ContentBSON = "application/bson"
)

// ContentType returns the Content-Type of a body in format f.
func (f Format) ContentType() string {
	if f == BSON {
		return ContentBSON
	}
	return ContentJSON
}

// RefField is the member of a stub's body that holds its Ref.
const RefField = "tailraceRef"

// Ref says where the body of a large message is stored.
type Ref struct {
	Bucket string `bson:"bucket"`
	Name   string `bson:"name"`
	Bytes  int64  `bson:"bytes"`
	SHA256 string `bson:"sha256"`
}

// Bucket names the object store that holds a stream's large messages.
func Bucket(stream string) string { return stream + "_LARGE" }
