package consumer

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Mirror keeps a Store equal to one collection. Give its Handle to [Run].
//
// It needs a first copy, from snapshot = true or tailrace snapshot. After a gap, the next whole snapshot puts the store
// right, and its end removes the documents that were deleted meanwhile.
type Mirror struct {
	// Collection is "database.collection". The changes of others are ignored.
	Collection string
	Store      Store
	// WholeKey is for a collection with key = "document_key", whose _id alone does not name a document.
	WholeKey bool
	// OnGap, if set, is told that the store may be wrong until the next whole snapshot has ended. For an update
	// whose document is missing or too large, it is called concurrently.
	OnGap Handler
}

// Row is a document in a Store.
type Row struct {
	// ID is [Change.DocumentID], or under WholeKey the documentKey.
	ID string
	// Partition is where the document came from. Unsee and Sweep go by it.
	Partition string
	Document  Document
}

// Store is a Mirror's durable copy. Each method must be safe to repeat, and Put and Delete are called concurrently.
type Store interface {
	// Put stores a row in place of any with its ID, and notes it as seen.
	Put(ctx context.Context, row Row) error
	Delete(ctx context.Context, id string) error
	// Unsee notes every row of a partition as not seen.
	Unsee(ctx context.Context, partition string) error
	// Sweep deletes the rows of a partition that are not seen.
	Sweep(ctx context.Context, partition string) error
	// Snapshot returns the id that SetSnapshot last stored for a partition, or "".
	Snapshot(ctx context.Context, partition string) (string, error)
	SetSnapshot(ctx context.Context, partition, id string) error
}

// Handle applies one change.
func (m Mirror) Handle(ctx context.Context, c *Change) error {
	if !strings.Contains(m.Collection, ".") {
		return fmt.Errorf("the mirror's Collection is %q; want database.collection", m.Collection)
	}
	ofAnyCollection := c.Op == Gap && c.Namespace == Namespace{}
	if c.Namespace.String() != m.Collection && !ofAnyCollection {
		return nil
	}
	removesMany := c.Op == Drop || c.Op == Rename || c.Op == SnapshotEnd && !c.Partial
	if c.Detached && removesMany {
		return fmt.Errorf("the %s of %s is not in order with its changes, so the mirror cannot tell what to remove; "+
			`read a sink with format = "json" and one topic for the collection`, c.Op, m.Collection)
	}
	switch c.Op {
	case Insert, Update, Replace, Snapshot:
		return m.put(ctx, c)
	case Delete, Leave:
		return m.Store.Delete(ctx, m.idOf(c))
	case Drop, Rename:
		return m.empty(ctx, c.Partition)
	case SnapshotBegin:
		return m.begin(ctx, c)
	case SnapshotEnd:
		return m.end(ctx, c)
	case Gap:
		return m.gap(ctx, c)
	default:
		return nil
	}
}

func (m Mirror) idOf(c *Change) string {
	if !m.WholeKey {
		return c.DocumentID()
	}
	if exact := c.exactKey(); exact != nil {
		return fmt.Sprint(c.Key, exact)
	}
	return c.Key.String()
}

func (m Mirror) put(ctx context.Context, c *Change) error {
	if c.After != nil && c.Key != nil {
		return m.Store.Put(ctx, Row{ID: m.idOf(c), Partition: c.Partition, Document: c.After})
	}
	// The event is parsed, and not searched, as a user's fields within it may have the same names.
	var event struct {
		FullDocument json.RawMessage `json:"fullDocument"`
		ImageMissing bool            `json:"imageMissing"`
		TooLarge     []string        `json:"tooLarge"`
	}
	_ = json.Unmarshal(c.JSON, &event) // an event that gives no reason gets the error below
	switch {
	case c.Key == nil:
	case event.ImageMissing:
		return m.noteLostDocument(ctx, c, "image_missing")
	case slices.Contains(event.TooLarge, "fullDocument"):
		return m.noteLostDocument(ctx, c, "event_too_large")
	case string(event.FullDocument) == "null":
		return nil // the lookup found nothing, and the document's delete or its state follows
	}
	return fmt.Errorf("the %s %s of %s lacks its document or its _id, which a mirror needs; "+
		`see that the sink has no keys_only, full_document = "off", body or key`, c.Op, c.ID, m.Collection)
}

// noteLostDocument makes a gap of a change whose document MongoDB did not keep or could not send. The pipeline's own
// gap is not enough: it has one for a missing image only under "required".
func (m Mirror) noteLostDocument(ctx context.Context, c *Change, reason string) error {
	gap := &Change{
		ID: c.ID, Op: Gap, Reason: reason, Namespace: c.Namespace, Key: c.Key,
		Time: c.Time, Order: c.Order, Partition: c.Partition,
	}
	if m.OnGap != nil {
		return m.OnGap(ctx, gap)
	}
	Options{}.logGap(gap)
	return nil
}

func (m Mirror) empty(ctx context.Context, partition string) error {
	if err := m.Store.Unsee(ctx, partition); err != nil {
		return err
	}
	return m.Store.Sweep(ctx, partition)
}

func (m Mirror) begin(ctx context.Context, c *Change) error {
	if c.Partial {
		return nil
	}
	if err := m.Store.Unsee(ctx, c.Partition); err != nil {
		return err
	}
	return m.Store.SetSnapshot(ctx, c.Partition, c.SnapshotID)
}

// end sweeps only if the store has had the whole snapshot. Where the beginning or some rows have expired, a row that is
// not seen may be of a document that exists.
func (m Mirror) end(ctx context.Context, c *Change) error {
	begun, err := m.Store.Snapshot(ctx, c.Partition)
	if err != nil || begun != c.SnapshotID {
		return err
	}
	if !c.Partial {
		if err := m.Store.Sweep(ctx, c.Partition); err != nil {
			return err
		}
	}
	return m.Store.SetSnapshot(ctx, c.Partition, "")
}

func (m Mirror) gap(ctx context.Context, c *Change) error {
	// The pipeline ends a snapshot as partial if one of its own gaps spoils it. It cannot know of a gap that the Source
	// has found, so the mirror forgets the snapshot that has begun, and its end sweeps nothing.
	if c.Reason == ReasonExpired || c.Reason == ReasonQueueLost || c.Reason == ReasonUnreadable {
		if err := m.Store.SetSnapshot(ctx, c.Partition, ""); err != nil {
			return err
		}
	}
	if m.OnGap == nil {
		return nil
	}
	return m.OnGap(ctx, c)
}
