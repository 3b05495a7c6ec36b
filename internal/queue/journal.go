package queue

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"tailrace/consumer"
	"tailrace/internal/message"
)

// Journal is what a trigger has to remember. It is kept in the broker, so every instance and command sees it.
//
// An entry is recorded before its message is acknowledged. A crash between the two delivers the message again, and
// its entry then replaces the first, because the id comes from the message. In the other order, a crash would leave no
// trace of a failed job.
type Journal interface {
	// Record stores an entry, in place of any with its kind and id.
	Record(ctx context.Context, entry Entry) error
	Remove(ctx context.Context, entry Entry) error
	// Find reports false if there is no such entry.
	Find(ctx context.Context, kind Kind, id string) (Entry, bool, error)
	Count(ctx context.Context, kind Kind) (int, error)
	// Entries visits those of a kind, oldest first.
	Entries(ctx context.Context, kind Kind, visit func(Entry) error) error
}

// Kind is a kind of entry in a journal.
type Kind string

// The kinds.
const (
	// DeadLetter is a job that has failed, or a change that could not be judged.
	DeadLetter Kind = "dead"
	// Gap is changes that the trigger never saw.
	Gap Kind = "gap"
	// Audit is something that a person has done.
	Audit Kind = "audit"
	// Gone says that a webhook wants no more calls.
	Gone Kind = "gone"
)

// The reasons of entries, beside those of the pipeline's own gaps.
const (
	ReasonFailed       = "failed"
	ReasonImageMissing = "image_missing"
	ReasonCondition    = "condition_failed"
	ReasonMaxBacklog   = "max_backlog"
	ReasonUnreadable   = consumer.ReasonUnreadable
	ReasonExpired      = consumer.ReasonExpired
	ReasonQueueLost    = consumer.ReasonQueueLost
)

// Entry is something that a person should look at.
type Entry struct {
	Kind   Kind      `json:"-"`
	ID     string    `json:"id"`
	Reason string    `json:"reason"`
	Detail string    `json:"detail,omitempty"`
	At     time.Time `json:"at"`
	// Count is the attempts of a job, or how many messages a gap may stand for.
	Count   int64           `json:"count,omitempty"`
	Message message.Message `json:"-"`
	// Partition is that of a gap on Kafka. It is not stored.
	Partition string `json:"-"`
}

const (
	headerReason = "Tailrace-Reason"
	headerDetail = "Tailrace-Detail"
	headerCount  = "Tailrace-Count"
)

// Stored returns the entry's headers and body. They take no more room than the message did when it also carried the
// pipeline's position in its headers.
func (e Entry) Stored() (map[string]string, []byte) {
	const maxDetail = 200
	headers, body := e.Message.Stored()
	detail := strings.Join(strings.Fields(e.Detail), " ")
	headers[headerReason] = e.Reason
	headers[headerCount] = strconv.FormatInt(e.Count, 10)
	headers[headerDetail] = strings.ToValidUTF8(detail[:min(len(detail), maxDetail)], "")
	return headers, body
}

// EntryOf undoes Stored.
func EntryOf(kind Kind, id string, at time.Time, header func(string) string, body []byte) Entry {
	count, _ := strconv.ParseInt(header(headerCount), 10, 64)
	return Entry{
		Kind:    kind,
		ID:      id,
		At:      at.UTC(),
		Reason:  header(headerReason),
		Detail:  header(headerDetail),
		Count:   count,
		Message: message.Of(header, body),
	}
}

// Expired returns the entry for messages that the broker removed before they were done.
func Expired(id string, count int64, where string) Entry {
	detail := fmt.Sprintf("up to %d messages left %s before they were handled", count, where)
	return Entry{Kind: Gap, ID: id, Reason: ReasonExpired, Count: count, Detail: detail}
}

// Lost returns the entry for a queue that the broker has lost, or a part of one. what says what became of it.
func Lost(id, what string) Entry {
	detail := what + "; changes that it held may be missed, and others may fire again"
	return Entry{Kind: Gap, ID: id, Reason: ReasonQueueLost, Detail: detail}
}
