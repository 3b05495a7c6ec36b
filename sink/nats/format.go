package nats

import (
	"maps"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// formatter turns the pipeline's messages into NATS messages: it gives them their subject and headers.
type formatter struct {
	prefix, pipeline string
	stamp            sink.Stamper
	routes           map[routeKey]route
	// configured has the headers of the last message that others may not have.
	configured []sink.Header
	// markTTL, unless it is nil, is how long a table keeps the mark of a delete.
	markTTL []string
}

func newFormatter(prefix, pipeline string, stamp sink.Stamper) *formatter {
	return &formatter{prefix: prefix, pipeline: pipeline, stamp: stamp, routes: map[routeKey]route{}}
}

type routeKey struct {
	namespace event.Namespace
	op        event.Op
}

// route is the part of a message that its collection and operation decide.
type route struct {
	subject       string
	namespace, op []string
}

func (f *formatter) route(m *sink.Message) route {
	const maxRoutes = 50_000
	key := routeKey{m.Namespace, m.Op}
	if r, ok := f.routes[key]; ok {
		return r
	}
	if len(f.routes) >= maxRoutes {
		clear(f.routes)
	}
	r := route{
		subject:   wire.Subject(f.prefix, m.Namespace, m.Op),
		namespace: []string{wire.NamespaceHeader(m.Namespace)},
		op:        []string{string(m.Op)},
	}
	f.routes[key] = r
	return r
}

// fill gives out the subject and body of m, and the headers that every message has. out may have been filled before.
func (f *formatter) fill(out *nats.Msg, m *sink.Message) {
	for _, h := range f.configured {
		delete(out.Header, h.Name)
	}
	f.configured = m.Headers
	if f.markTTL != nil {
		delete(out.Header, jetstream.MsgTTLHeader)
		if m.Op.Removes() && !m.Meta {
			out.Header[jetstream.MsgTTLHeader] = f.markTTL
		}
	}
	if m == positionCarrier {
		f.fillCarrier(out)
		return
	}
	for _, h := range m.Headers {
		out.Header[h.Name] = []string{h.Value}
	}
	r := f.route(m)
	switch {
	case m.Destination != "":
		out.Subject = m.Destination
	case m.Meta:
		out.Subject = wire.Meta(f.prefix, f.pipeline)
	default:
		out.Subject = r.subject
	}
	out.Data = m.Body
	out.Header[wire.HeaderNamespace] = r.namespace
	out.Header[wire.HeaderOp] = r.op
	if m.Key != nil {
		setHeader(out.Header, wire.HeaderKey, string(m.Key))
	} else {
		delete(out.Header, wire.HeaderKey)
	}
	setHeader(out.Header, wire.HeaderID, m.ID)
	setHeader(out.Header, wire.HeaderContentType, m.ContentType)
	setHeader(out.Header, wire.HeaderFormat, string(m.Format))
	setHeader(out.Header, wire.HeaderOrder, m.Order)
	if m.Large != nil {
		setHeader(out.Header, wire.HeaderRef, m.Large.Name)
	} else {
		delete(out.Header, wire.HeaderRef)
	}
}

// positionCarrier stands for an empty message on the pipeline's own subject, which carries the stamp of a private unit.
var positionCarrier = &sink.Message{}

func (f *formatter) fillCarrier(out *nats.Msg) {
	out.Subject = wire.PositionTopic(f.prefix, f.pipeline)
	out.Data = nil
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return !strings.HasPrefix(name, "Nats-") })
}

// setStamp makes a message say that this pipeline has stored everything up to p.
func (f *formatter) setStamp(h nats.Header, p event.Position) {
	setHeader(h, headerPosition, f.stamp(p))
	setHeader(h, headerPipeline, f.pipeline)
}

func clearStamp(h nats.Header) {
	h.Del(headerPosition)
	h.Del(headerPipeline)
}

// expectLastSequence makes the server refuse a message unless the stream ends at sequence.
func expectLastSequence(h nats.Header, sequence uint64) {
	setHeader(h, jetstream.ExpectedLastSeqHeader, strconv.FormatUint(sequence, 10))
}

// setHeader does not allocate when h is used again.
func setHeader(h nats.Header, key, value string) {
	if values := h[key]; len(values) == 1 {
		values[0] = value
	} else {
		h[key] = []string{value}
	}
}
