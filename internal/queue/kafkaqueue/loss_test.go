package kafkaqueue

import (
	"slices"
	"testing"

	"tailrace/internal/queue"
)

func TestProgressIsFittedToWhatIsLeftOfTheLog(t *testing.T) {
	const lost, expired = queue.ReasonQueueLost, queue.ReasonExpired
	for name, c := range map[string]struct {
		log     logBounds
		pending []int64
		next    int64
		gaps    []string
	}{
		"whole":                     {logBounds{0, 12, -1}, []int64{3, 8}, 10, nil},
		"under a new leader":        {logBounds{0, 12, 10}, []int64{3, 8}, 10, nil},
		"with its start gone":       {logBounds{5, 12, -1}, []int64{8}, 10, []string{expired}},
		"with all of it gone":       {logBounds{12, 12, -1}, nil, 12, []string{expired}},
		"cut back":                  {logBounds{0, 7, 5}, []int64{3}, 5, []string{lost}},
		"cut back and grown again":  {logBounds{0, 13, 5}, []int64{3}, 5, []string{lost}},
		"shorter, without an epoch": {logBounds{0, 7, -1}, nil, 0, []string{lost}},
	} {
		p := progress{pending: []int64{3, 8}, next: 10}
		var gaps []string
		for _, gap := range p.fit(partitionID("orders", 0), c.log) {
			gaps = append(gaps, gap.Reason)
		}
		if !slices.Equal(p.pending, c.pending) || p.next != c.next || !slices.Equal(gaps, c.gaps) {
			t.Errorf("%s: got %+v and %v", name, p, gaps)
		}
	}
}
