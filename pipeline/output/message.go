package output

import (
	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/fault"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// messageBuilder turns deliveries into the messages of one unit.
type messageBuilder struct {
	onTooLarge TooLarge
	// keyInHeader says that the broker's messages have no keys of their own.
	keyInHeader bool
	shared      *sharedBodies

	// writer is here so that no event needs one of its own.
	writer extjson.Writer
}

// addUnit adds one unit to the chunk. If it fails, the chunk is as it was.
func (b *messageBuilder) addUnit(c *chunk, unit sink.Unit, deliveries []delivery) error {
	start := c.mark()
	for i := range deliveries {
		if err := b.addMessage(c, &deliveries[i]); err != nil {
			c.rollBack(start)
			return err
		}
	}
	c.endUnit(unit, start)
	return nil
}

func (b *messageBuilder) addMessage(c *chunk, d *delivery) (err error) {
	change, encoder := d.change, d.format.encoder
	var encoded body
	if isLarge(change) {
		encoded, err = largeBody(encoder, change)
	} else {
		encoded, err = b.smallBody(c, encoder, change)
	}
	var m sink.Message
	if err == nil {
		err = b.address(c, d, &m)
	}
	if err != nil {
		return unencodable(change, err)
	}
	room := d.limit.Bytes - event.StampSize(change.Position) - len(m.Key) - sink.HeaderBytes(m.Headers)
	fits := encoded.Size() <= room
	if !fits && b.onTooLarge == Stop {
		return tooLarge(change, encoded.Size(), room).
			Fixf(`raise the broker's limit on message size, or set on_too_large = "reference"`)
	}
	if fits || !d.limit.InPieces {
		if err := encoded.load(); err != nil {
			return unencodable(change, err)
		}
	}
	m.Body = encoded.Body
	if !fits {
		ref := d.limit.Large
		if d.collection != nil {
			ref.Bucket = d.collection.route.Bucket(ref.Bucket, m.Destination)
		}
		m.Large = encoded.object()
		m.Large.Bucket = ref.Bucket
		if m.Body, err = stubOf(m.Large, encoder, *change, ref, room); err != nil {
			return err
		}
		c.outside += cap(m.Body) + objectOverhead
	}
	c.outside += encoded.held
	c.messages = append(c.messages, m)

	if d.collection != nil && d.collection.tombstones && (change.Op == event.Delete || change.Op == event.Leave) {
		m.Body = nil
		m.Large = nil
		c.messages = append(c.messages, m)
	}
	return nil
}

// address gives a message all but its body.
func (b *messageBuilder) address(c *chunk, d *delivery, m *sink.Message) (err error) {
	change := d.change
	*m = sink.Message{
		Namespace:   d.target.Namespace,
		Op:          change.Op,
		ID:          change.ID,
		ContentType: d.format.contentType,
		Format:      d.format.name,
		Order:       change.Order,
		Destination: d.destination,
		Document:    change.Document,
	}
	var templates *route.Route
	var options encode.KeyOptions
	if d.collection == nil {
		m.Meta = true
		m.Namespace = change.Namespace
	} else {
		templates = d.collection.route
		options.WholeKey = d.collection.rules.Key == rules.WholeKey
	}
	if d.limit.Shared {
		options.Namespace = d.target.Namespace
	}

	var key []byte
	ofDocument := d.values != nil
	switch {
	case ofDocument && templates.HasKey():
		key = templates.AppendKey(c.space(), change.Op, d.values)
		m.Key = key
		if b.keyInHeader {
			m.Key = append(c.space(), wire.HeaderValue(string(key))...)
			key = m.Key
		}
	case d.format.keyed:
		m.Key, err = d.format.encoder.AppendKey(c.space(), change, options)
		key = m.Key
	case ofDocument && templates.HasPartitions():
		key, err = d.format.encoder.AppendKey(c.space(), change, options)
	}
	if templates != nil {
		if ofDocument && templates.HasPartitions() {
			d.values.SetKey(key)
		}
		if m.Destination == "" && templates.HasDestination() {
			m.Destination = templates.Destination(change.Op, d.values)
		}
		m.Headers = templates.Headers(change.Op, d.values)
	}
	if len(m.Key) > 0 {
		c.keep(m.Key)
	}
	return err
}

func unencodable(change *event.Change, err error) error {
	return fault.Fatalf("the change %s in %s cannot be encoded: %v", change.ID, change.Namespace, err).
		Fixf(`set the sink's format to "bson", which passes events through`)
}
