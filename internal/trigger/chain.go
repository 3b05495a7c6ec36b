package trigger

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"time"

	"tailrace/consumer"
	"tailrace/internal/message"
)

// Chains bounds the calls that handlers cause by their own writes.
//
// A handler that writes to a watched collection fires the trigger again, and such a series of calls is a chain. Each
// request has a chain token, in the member "stamp" of its body. The handler writes it into the document, and the change
// that follows shows how deep the chain is.
type Chains struct {
	// Field is the top-level field into which a handler writes its request's chain token, or empty if none does.
	Field string
	// Max is the most calls in one chain, and PerMinute the most chained calls.
	Max, PerMinute int
}

// chainTokenLifetime tells a handler's write from a later one that only carries its token along.
const chainTokenLifetime = 10 * time.Minute

// chainToken differs for each job. A bare depth can equal the one that the document has, and MongoDB then leaves it
// out of the update.
func chainToken(j job, at time.Time) string { return fmt.Sprintf("%d:%d:%s", j.depth, at.Unix(), j.id) }

// depthOf returns the depth in the chain token that a change wrote, or zero if it wrote none. A bare number counts too.
func (c Chains) depthOf(change *message.Change, at time.Time) int {
	const deepest = 1 << 20
	var depth int64
	switch token := c.writtenToken(change).(type) {
	case int64:
		depth = token
	case float64:
		depth = int64(token)
	case string:
		var issued int64
		parsed, _ := fmt.Sscanf(token, "%d:%d:", &depth, &issued)
		if parsed == 2 && at.Sub(time.Unix(issued, 0)) > chainTokenLifetime {
			return 0
		}
	}
	return int(min(max(depth, 0), deepest))
}

// writtenToken returns the value that a change wrote into the field, or nil.
func (c Chains) writtenToken(change *message.Change) message.Value {
	if c.Field == "" {
		return nil
	}
	switch change.Op {
	case consumer.Update:
		return change.Updated()[c.Field]
	case consumer.Insert, consumer.Replace:
		if !bytes.Contains(change.After, []byte(c.Field)) {
			return nil // without decoding the document
		}
		token := change.AfterValues()[c.Field]
		if reflect.DeepEqual(token, change.BeforeValues()[c.Field]) {
			return nil
		}
		return token
	default:
		return nil
	}
}

// chainLimiter applies one trigger's Chains. It is not safe for concurrent use.
//
// It counts by each event's own minute, and each job once. So neither a backlog nor what is delivered again passes for
// a burst.
type chainLimiter struct {
	Chains
	// passed has the ids of the chained jobs that were let through, for the minutes around the last one.
	passed map[int64]map[string]struct{}
}

func newChainLimiter(c Chains) *chainLimiter {
	return &chainLimiter{Chains: c, passed: map[int64]map[string]struct{}{}}
}

// spend counts a job against the limits, and names the one that it exceeds, or returns "".
func (l *chainLimiter) spend(j job) (exceeded string) {
	const minutesKept = 30
	if j.depth == 1 {
		return ""
	}
	if j.depth > l.Max {
		return "max_chain"
	}
	minute := j.message.Time().Unix() / 60
	if l.passed[minute] == nil {
		maps.DeleteFunc(l.passed, func(other int64, _ map[string]struct{}) bool {
			return other < minute-minutesKept || other > minute+minutesKept
		})
		l.passed[minute] = map[string]struct{}{}
	}
	ids := l.passed[minute]
	if _, hasPassed := ids[j.id]; !hasPassed && len(ids) >= l.PerMinute {
		return "max_chained_per_minute"
	}
	ids[j.id] = struct{}{}
	return ""
}
