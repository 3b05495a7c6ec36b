package pipeline

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/pipeline/transform"
	"tailrace/test/testenv"
)

// Each step is a time, and then an operation or the fields of a key beside _id. "r" marks a row, "'" a time after a
// reset, and "!" a gap.
func TestARefinedShardKeyShowsInTheKeys(t *testing.T) {
	for name, steps := range map[string]string{
		"a field is added":                "1:a 2:a 3:a,b! 4:a,b",
		"the shard key was _id":           "1: 2: 3:b!",
		"a document lacks a field":        "1:a,b 2:a 3:a,b",
		"MongoDB has reported it":         "1: 2:rekey 3:a 4:a,b!",
		"resharded, and refined back":     "1:a,b 2:rekey 3:a 4:a,b!",
		"resharded to _id, then refined":  "1:a 2:rekey 3: 4:a!",
		"dropped, and sharded anew":       "1:a,b 2:drop 3:rekey 4:a 5:a,b!",
		"after the first copy":            "r1:a 2:a,b!",
		"a row shows it first":            "1:a r2:a,b! r2:a,b",
		"a row is ahead of the stream":    "r1:a,b 2:a 3:a,b!",
		"a reset passes it again":         "1:a 3:a,b! '1:a '3:a,b!",
		"read again for a sink that lags": "1:c 2:rekey 3:a 1:c 2:rekey 4:a,b! 3:a 4:a,b",
	} {
		t.Run(name, func(t *testing.T) {
			entry := rules.Entry{Pattern: rules.PatternOf("shop.orders")}
			entry.Key = rules.WholeKey
			set, errs := rules.New(rules.Options{Entries: []rules.Entry{entry}, After: event.ImageOff})
			testenv.Must(t, errors.Join(errs...))
			record := &checkpoint.Record{}
			for step := range strings.FieldsSeq(steps) {
				// All but the record is new at each step, as after a restart.
				pending := &pendingWrites{}
				stored := func() *checkpoint.Record { return record }
				watch := &keyWatch{rules: set, record: stored, pending: pending}
				text, wantsGap := strings.CutSuffix(step, "!")
				text, isRow := strings.CutPrefix(text, "r")
				if isRow {
					watch.noteRow(resultOf(t, text))
				} else {
					watch.noteEvent(resultOf(t, text))
				}
				if hasGap := len(pending.gaps) > 0; hasGap != wantsGap {
					t.Fatalf("at %s the gaps are %v", step, pending.gaps)
				}
				pending.storeIn(record, nil)
			}
		})
	}
}

func resultOf(t *testing.T, step string) *transform.Result {
	t.Helper()
	at, what, _ := strings.Cut(step, ":")
	at, isAfterReset := strings.CutPrefix(at, "'")
	seconds, err := strconv.Atoi(at)
	testenv.Must(t, err)
	change := event.Change{
		Position: event.Position{Time: event.Time(seconds)}, Namespace: event.ParseNamespace("shop.orders"),
	}
	if isAfterReset {
		change.Position.Generation++
	}
	change.Op = event.Op(what)
	if change.Op == event.Rekey || change.Op == event.Drop {
		return &transform.Result{Change: change, Publish: change.Op == event.Drop}
	}
	change.Op = event.Insert
	key := bsoncore.NewDocumentBuilder()
	for _, name := range strings.FieldsFunc(what+",_id", func(r rune) bool { return r == ',' }) {
		key.AppendInt32(name, 1)
	}
	return &transform.Result{Change: change, Publish: true, Key: key.Build()}
}
