package verify

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
	"tailrace/internal/retry"
	"tailrace/pipeline/redact"
	"tailrace/source"
)

const (
	// A page starts at firstPageSize documents. It doubles after each success, and falls to a quarter after a failure.
	firstPageSize = 100
	maxPageSize   = 5000
	maxPageBytes  = 32 << 20

	// maxReadTimeAge is how long pages are read as of one time. MongoDB keeps old versions only for a few minutes.
	maxReadTimeAge = 30 * time.Second

	maxPageRetries = 20
	pageRetryWait  = 500 * time.Millisecond
)

// scannedDocument is a document as it would be published.
type scannedDocument struct {
	// rawKey is the documentKey in BSON before redaction, and key is what consumers see.
	rawKey []byte
	key    documentKey
	digest uint32
	// place is as in places.of.
	place uint64
}

// scanner reads a whole collection in pages.
type scanner struct {
	namespace event.Namespace
	oplog     *source.Oplog
	documents *source.Documents
	redactor  *redact.Chain
	places    places
	mode      extjson.Mode
	// content is from Verifier.renderer.
	content func(dst, document []byte) ([]byte, error)

	request query.PageRequest
	// refreshedAt is when request.At was last set to MongoDB's latest time.
	refreshedAt time.Time
	// These buffers are reused for each document.
	raw, text []byte
}

// scan visits each document, and returns the latest time as of which any was read.
func (s *scanner) scan(ctx context.Context, visit func(scannedDocument)) (event.Time, error) {
	s.request = query.PageRequest{Namespace: s.namespace, Documents: firstPageSize, MaxBytes: maxPageBytes}
	for {
		page, err := s.readPage(ctx)
		if err != nil {
			return 0, err
		}
		for _, row := range page.Rows {
			document, err := s.render(row)
			if err != nil {
				return 0, err
			}
			visit(document)
		}
		if len(page.Cursor) == 0 {
			return s.request.At, nil
		}
		s.request.Cursor = page.Cursor
		s.request.Documents = min(2*s.request.Documents, maxPageSize)
	}
}

// readPage reads the next page. One that is too large is tried again at once, and smaller. After any other passing
// fault it is also tried again smaller, but after a wait and as of a new time.
func (s *scanner) readPage(ctx context.Context) (query.Page, error) {
	for retries := 0; ; retries++ {
		if err := s.refreshReadTime(ctx); err != nil {
			return query.Page{}, err
		}
		page, err := s.documents.Page(ctx, s.request)
		if err == nil || fault.IsFatal(err) || ctx.Err() != nil || retries == maxPageRetries {
			return page, err
		}
		s.request.Documents = max(s.request.Documents/4, 1)
		if errors.Is(err, query.ErrResultTooLarge) {
			continue
		}
		s.refreshedAt = time.Time{}
		if !retry.Sleep(ctx, pageRetryWait) {
			return query.Page{}, ctx.Err()
		}
	}
}

func (s *scanner) refreshReadTime(ctx context.Context) error {
	if time.Since(s.refreshedAt) <= maxReadTimeAge {
		return nil
	}
	cluster, err := s.oplog.Inspect(ctx)
	if err != nil {
		return err
	}
	s.request.At = cluster.Latest
	s.refreshedAt = time.Now()
	return nil
}

// render redacts and encodes a row as the pipeline would.
func (s *scanner) render(row query.Row) (scannedDocument, error) {
	s.raw = bsoncore.AppendDocumentElement(s.raw[:0], "documentKey", row.Key)
	s.raw = bsoncore.AppendDocumentElement(s.raw, "fullDocument", row.Document)
	redacted, err := s.redactor.Event(s.raw)
	if err != nil {
		return scannedDocument{}, err
	}
	_, redactedKey, _ := rawbson.Cut(redacted, "documentKey")
	key, err := keyOfBSON(redactedKey.Data, s.mode)
	if err != nil {
		return scannedDocument{}, err
	}
	// Under keys_only there is no document, here or in a message, so both have the digest of nothing.
	s.text = s.text[:0]
	if _, body, _ := rawbson.Cut(redacted, "fullDocument"); body.Type != 0 {
		s.text, err = s.content(s.text, body.Data)
	}
	return scannedDocument{rawKey: row.Key, key: key, digest: digestOf(s.text), place: s.places.ofRow(redacted)}, err
}
