package pipelinetest_test

import (
	"slices"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// transactionPart is what one shard has done of a transaction.
type transactionPart struct {
	id string
	at event.Time
}

// checkTransactions sees to it that each transaction has one end, which follows its changes and counts them.
func (m *model) checkTransactions(sink string, messages []*message) {
	if m.rewound || m.remade[sink] || m.allowed[checkpoint.SourceChanged] {
		return // the broker has some messages twice, or no longer
	}
	indexes := map[transactionPart][]int64{}
	ends := map[transactionPart]*message{}
	for i, message := range messages {
		part := transactionPart{id: message.Transaction.ID, at: message.time()}
		switch {
		case part.id == "" || precedesItsChange(messages, i):
		case ends[part] != nil:
			m.w.Fatalf("%s: on %s, the %s follows the end of its transaction", nothingTwice, sink, message)
		case message.Op == event.TransactionEnd:
			ends[part] = message
		default:
			indexes[part] = append(indexes[part], message.Transaction.Index)
		}
	}
	for part, got := range indexes {
		inGap := func(gap *message) bool { return gap.Op == event.Gap && gap.covers(part.at) }
		if part.at <= m.countedUntil || m.countsMayDiffer || slices.ContainsFunc(messages, inGap) {
			continue
		}
		end := ends[part]
		if end == nil {
			m.w.Fatalf("%s: on %s, the transaction at %s has no end", nothingLost, sink, part.at.Hex())
		}
		want := make([]int64, end.Count)
		for i := range want {
			want[i] = int64(i)
		}
		if !slices.Equal(got, want) {
			m.w.Fatalf("%s: on %s, the transaction at %s has the indexes %v, and its end counts %d",
				endsUpRight, sink, part.at.Hex(), got, end.Count)
		}
	}
}

// precedesItsChange reports whether a message is the leave of a document that has moved.
func precedesItsChange(messages []*message, i int) bool {
	return messages[i].Op == event.Leave && i+1 < len(messages) && messages[i+1].Serial == messages[i].Serial
}

// judgesByLookup reports whether a where could decide otherwise on a replay. No person can configure that beside
// transactions = true.
func (c config) judgesByLookup() bool {
	for _, e := range c.entries {
		if e.onlyEU && e.after != event.ImageRequired {
			return true
		}
	}
	return false
}
