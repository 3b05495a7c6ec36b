package snapshot

import (
	"slices"
	"testing"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/query"
)

func pageOf(rows, bytesEach int) query.Page {
	row := query.Row{Document: make([]byte, bytesEach)}
	return query.Page{Rows: slices.Repeat([]query.Row{row}, rows), Scanned: rows, Cursor: []byte("more")}
}

func TestTheSizeOfTheNextPage(t *testing.T) {
	const buffer = 8 << 20 // so a page may have 1 MiB
	for _, c := range []struct {
		name          string
		rate          int
		size          int
		documentBytes int
		readTime      time.Duration
		want          int
	}{
		{"small documents double it", 0, 128, 100, 0, 256},
		{"up to the greatest", 0, 4000, 10, 0, maxPageSize},
		{"large ones aim at three quarters of the bytes", 0, 128, 8 << 10, 0, 96},
		{"a huge one goes alone", 0, 1, 4 << 20, 0, 1},
		{"a slow read halves it", 0, 128, 100, time.Second, 64},
		{"a rate allows a tenth of a second", 200, 128, 100, 0, 20},
	} {
		p := newPager(checkpoint.CollectionProgress{}, c.rate, buffer/8)
		p.size = c.size
		request := p.request(1, nil)
		p.advance(request, pageOf(request.Documents, c.documentBytes), c.readTime)
		if got := p.request(1, nil).Documents; got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestOnlyAPageOfSmallDocumentsAllowsSeveralAtOnce(t *testing.T) {
	p := newPager(checkpoint.CollectionProgress{}, 0, maxPageBytes)
	if p.small {
		t.Error("the documents are taken for small before any is read")
	}
	for _, size := range []int{1000, 15 << 20, 1000} {
		p.advance(p.request(1, nil), query.Page{Rows: []query.Row{{Document: make([]byte, size)}}}, 0)
		if p.small != (size == 1000) {
			t.Errorf("after a document of %d bytes, small is %t", size, p.small)
		}
	}
}
