package snapshot

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/query"
	"tailrace/pipeline/transform"
)

// collectionCopy is the reading of one collection during one session.
//
// The stream goes on while a page is read, so the page is older than the watermark when it arrives. A row whose
// document has not changed meanwhile is still right. The others are owed: they are read again, before any later page is
// queued.
type collectionCopy struct {
	*pager
	jobID string
	// changes is nil while nothing is being read.
	changes *changeLog
	// ahead has the reads of the next pages, in order.
	ahead []*read
	// overlaps says that the sinks wait for MongoDB, so that it pays to read several ranges at once.
	overlaps bool

	// owed has only keys. rereading, unless it is nil, is the read of its first ones, which are at most rereadSize.
	owed       []query.Row
	rereading  *read
	rereadSize int
	// overtaken counts the reads in a row that changes have made useless, in whole or in part.
	overtaken int
}

// hold is how long the stream waits for a read. It does not wait at all, unless changes keep overtaking the reads, as
// those of a document that is never quiet would for ever.
func (c *collectionCopy) hold() time.Duration {
	const freeTries, first, mostDoublings = 2, 250 * time.Millisecond, 10
	if c.overtaken < freeTries {
		return 0
	}
	return first << min(c.overtaken-freeTries, mostDoublings)
}

// owesJustChanged reports whether a document that is to be read again has changed at the watermark's own time.
func (c *collectionCopy) owesJustChanged(watermark *Watermark) bool {
	return c.rereading == nil && len(c.owed) > 0 && watermark.anyChanged(transform.DocumentHashes(c.namespace, c.owed))
}

// readAhead starts the reads of as many pages as are known and allowed.
func (s *Snapshotter) readAhead(reading context.Context, filter []byte) {
	c, most := s.copy, max(s.opts.Readers, 1)
	if s.opts.Rate > 0 || !c.small {
		most = 1
	}
	for len(c.ahead) < most && !c.atEnd {
		request := c.request(s.opts.Watermark.ReadTime(), filter)
		request.BoundFirst = c.overlaps && most > 1
		if len(c.ahead) > 0 {
			request.Cursor = c.ahead[len(c.ahead)-1].nextCursor()
			if len(request.Cursor) == 0 {
				return
			}
		}
		c.ahead = append(c.ahead, s.start(reading, request))
	}
}

func (s *Snapshotter) readOwed(reading context.Context, filter []byte) *read {
	c := s.copy
	request := c.request(s.opts.Watermark.ReadTime(), filter)
	request.Cursor = nil
	request.Documents = min(len(c.owed), c.rereadSize)
	for _, row := range c.owed[:request.Documents] {
		request.IDs = append(request.IDs, bsoncore.Document(row.Key).Lookup("_id"))
	}
	return s.start(reading, request)
}

func (s *Snapshotter) start(reading context.Context, request query.PageRequest) *read {
	if s.copy.changes == nil {
		s.copy.changes = s.opts.Watermark.logChanges(request.Namespace)
	}
	return startRead(reading, s.opts.Documents, request, s.progress)
}

// sift returns the rows of a read that are still right, and owes the others.
func (c *collectionCopy) sift(r *read) []query.Row {
	rows := r.page.Rows
	if len(c.changes.documents) > 0 || c.changes.all > r.request.At {
		right := make([]query.Row, 0, len(rows))
		for i, document := range transform.DocumentHashes(c.namespace, rows) {
			if c.changes.changedAfter(document, r.request.At) {
				c.owed = append(c.owed, query.Row{Key: slices.Clone(rows[i].Key)})
			} else {
				right = append(right, rows[i])
			}
		}
		rows = right
	}
	if len(rows) < len(r.page.Rows) {
		c.overtaken++
	} else if len(c.owed) == 0 {
		c.overtaken = 0
	}
	needed := r.request.At
	if len(c.ahead) > 0 {
		needed = min(needed, c.ahead[0].request.At)
	}
	c.changes.forget(needed)
	return rows
}

// stopReading throws away whatever has been read and not queued. The copy can go on from there.
func (s *Snapshotter) stopReading() {
	c := s.copy
	if c == nil {
		return
	}
	for _, r := range c.ahead {
		r.stop()
	}
	if c.rereading != nil {
		c.rereading.stop()
	}
	c.ahead = nil
	c.rereading = nil
	c.changes = nil
	s.opts.Watermark.stopLogging()
}
