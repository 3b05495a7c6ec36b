package output

import (
	"cmp"
	"slices"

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
	// keyInHeader says that the broker's messages have no keys of their own.
	keyInHeader bool
	shared      *sharedBodies
	// watch is nil unless a table is being swept.
	watch *KeyWatch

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
	isTombstone := d.keyOnly || d.format.documentAlone && change.Op.Removes()
	var encoded body
	switch {
	case isTombstone:
	case isLarge(change):
		encoded, err = largeBody(encoder, change)
	default:
		encoded, err = b.smallBody(c, d.format, change)
	}
	var m sink.Message
	if err == nil {
		err = b.address(c, d, &m)
	}
	if err != nil {
		return unencodable(change, err)
	}
	b.watch.note(&m, d.limit.Shared)
	room := d.limit.Bytes - event.StampSize(change.Position) - len(m.Key) - sink.HeaderBytes(m.Headers)
	fits := encoded.Size() <= room
	if !fits && d.format.stopsAtLarge {
		return tooLarge(change, encoded.Size(), room).Fixf("%s", d.fixForSize())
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

	if d.collection != nil && d.collection.tombstones && change.Op.Removes() && !isTombstone {
		m.Body = nil
		m.Large = nil
		c.messages = append(c.messages, m)
	}
	return nil
}

func (d *delivery) fixForSize() string {
	fix := "raise " + cmp.Or(d.limit.Setting, "the broker's limit on message size")
	if d.format.name.IsForeign() {
		return fix
	}
	return fix + `, or set on_too_large = "reference"`
}

func (d *delivery) keyOptions() (options encode.KeyOptions) {
	options.WholeKey = d.collection != nil && d.collection.rules.Key == rules.WholeKey
	if d.limit.Shared {
		options.Namespace = d.target.Namespace
	}
	return options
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
	if d.format.typed != nil {
		m.ContentType = d.format.typed.ContentTypeOf(change)
	}
	if d.stale != nil {
		m.Key = d.stale.Key
		m.Partition = d.stale.Partition
		m.Pinned = true
		c.outside += len(m.Key)
		return nil
	}
	var templates *route.Route
	options := d.keyOptions()
	if d.collection == nil {
		m.Meta = true
		m.Namespace = change.Namespace
	} else {
		templates = d.collection.route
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
	// The key of a repair's delete comes from the broker, and may be older.
	if d.collection != nil && d.collection.hashKey != nil && !change.Op.WholeCollection() && !change.Redacted {
		m.Headers = slices.Concat(m.Headers, d.collection.hashKey)
	}
	if change.Trigger != "" {
		m.Headers = append(slices.Clip(m.Headers), sink.Header{Name: wire.HeaderTrigger, Value: change.Trigger})
	}
	if len(m.Key) > 0 {
		c.keep(m.Key)
	}
	return err
}

func unencodable(change *event.Change, err error) error {
	if fault.IsFatal(err) {
		return err
	}
	return fault.Fatalf("the change %s in %s cannot be encoded: %v", change.ID, change.Namespace, err).
		Fixf(`set the sink's format to "bson", which passes events through`)
}
