package snapshot

import (
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
)

// A live change waits for the pages in flight, so these bound its delay.
const (
	firstPageSize = 128
	maxPageSize   = 5000
	maxPageBytes  = 4 << 20
	slowPage      = 400 * time.Millisecond
)

// smallDocument is the most that documents take on average where several pages are read at once. A page of larger ones
// can be a whole reply of 16 MiB.
const smallDocument = 256 << 10

// pager keeps the place in one collection's copy during one session, and sizes its pages. It does no I/O.
type pager struct {
	namespace event.Namespace
	serial    string
	// cursor and counts are as of the last page queued, which is ahead of what the record may store.
	cursor []byte
	counts checkpoint.Counts
	// atEnd says that that page was the last.
	atEnd bool

	// size is how many documents the next page goes through.
	size     int
	maxBytes int
	rate     int
	// small says that the last page's documents averaged at most smallDocument.
	small bool

	inFlight []queuedPage
}

// queuedPage is a page that some sink has not acknowledged.
type queuedPage struct {
	lastRow  event.Position
	queuedAt time.Time
}

// newPager goes on from what the record has stored.
func newPager(stored checkpoint.CollectionProgress, rate, maxBytes int) *pager {
	return &pager{
		namespace: event.ParseNamespace(stored.Namespace),
		serial:    stored.Serial,
		cursor:    stored.Cursor,
		counts:    stored.Counts,
		size:      firstPageSize,
		maxBytes:  min(maxBytes, maxPageBytes),
		rate:      rate,
	}
}

func (p *pager) request(at event.Time, filter []byte) query.PageRequest {
	documents := p.size
	if p.rate > 0 {
		const pagesPerSecond = 10
		documents = min(documents, max(p.rate/pagesPerSecond, 1))
	}
	return query.PageRequest{
		Namespace: p.namespace,
		At:        at,
		Filter:    filter,
		Cursor:    p.cursor,
		Documents: documents,
		MaxBytes:  p.maxBytes,
	}
}

// halve follows a request that was too slow or too large.
func (p *pager) halve(request query.PageRequest) { p.size = max(request.Documents/2, 1) }

// advance moves past a page that has arrived. Reading it took readTime.
func (p *pager) advance(request query.PageRequest, page query.Page, readTime time.Duration) {
	p.cursor = page.Cursor
	p.atEnd = len(page.Cursor) == 0
	p.counts.Scanned += int64(page.Scanned)
	bytes := 0
	for _, row := range page.Rows {
		bytes += len(row.Document)
	}
	p.small = bytes <= len(page.Rows)*smallDocument
	if readTime > slowPage {
		p.halve(request)
		return
	}
	// Pages grow towards three quarters of the bytes allowed, but at most double.
	fitting := request.Documents * (p.maxBytes / 4 * 3) / max(bytes, 1)
	p.size = max(min(fitting, 2*p.size, maxPageSize), 1)
}

// queued counts rows of that page, up to the position lastRow. whole says that it has no more.
func (p *pager) queued(rows int, lastRow event.Position, whole bool) {
	p.counts.Rows += int64(rows)
	if whole {
		p.inFlight = append(p.inFlight, queuedPage{lastRow: lastRow, queuedAt: time.Now()})
	}
}

// progress is as of the last page queued.
func (p *pager) progress() checkpoint.CollectionProgress {
	return checkpoint.CollectionProgress{Serial: p.serial, Cursor: p.cursor, Counts: p.counts}
}

// acknowledge forgets the pages that every sink has now acknowledged.
func (p *pager) acknowledge(upTo event.Position) {
	for len(p.inFlight) > 0 && upTo.Compare(p.inFlight[0].lastRow) >= 0 {
		page := p.inFlight[0]
		p.inFlight = p.inFlight[1:]
		// Under a limit on the rate, a page also looks slow because nobody looked for its acknowledgement.
		if p.rate == 0 && time.Since(page.queuedAt) > slowPage {
			const smallest = 64 // or a distant broker would get one row at a time
			p.size = max(p.size/4, min(p.size, smallest))
		}
	}
}
