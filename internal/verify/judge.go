package verify

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// maxKnown bounds the documents that can be named and repaired in one run, of
// those in the collection and again of those that are not.
const maxKnown = 2500

// judge sorts the documents that differ into those in flight, those that cannot
// be judged, and those that are wrong.
func (v *Verify) judge(ctx context.Context, suspects *ledger, until event.Time, report *Report) error {
	waiting, cancel := context.WithTimeout(ctx, v.Patience)
	defer cancel()
	if passed, err := v.Desk.AwaitPosition(waiting, v.Sink, until); err != nil {
		return err
	} else if !passed {
		report.unable(len(suspects.entries), "differ, and the pipeline is stopped or behind, so their changes may be on their way; see tailrace status")
		return ctx.Err()
	}
	second, extras := newLedger(), 0
	if err := v.read(ctx, func(m consumer.Message) error {
		return v.fold(second, m, func(hash uint64, key json.RawMessage) bool {
			e, suspected := suspects.entries[hash]
			if _, known := v.known[hash]; e.finding == extra && !known && extras < maxKnown {
				v.known[hash], extras = document{slices.Clone(key), idOf(m, key)}, extras+1
			}
			return suspected
		})
	}); err != nil {
		return err
	}
	trimmed, err := v.Broker.Trimmed(ctx, v.Collection.Namespace)
	if err != nil {
		return err
	}
	c, excused := v.Collection, map[string]int{}
	for hash, e := range suspects.entries {
		found := e.finding
		e.finding = none
		switch {
		case second.at(hash) != e:
			report.InFlight++
		case found == missing && e.at == 0 && trimmed && !second.complete:
			excused["have no message, and the broker no longer has its oldest ones, nor a whole snapshot; tailrace snapshot makes one"]++
		case c.Match != "" || c.Operations != rules.NewOpSet(event.DocumentOps()) || found == stale && c.Ignored != "":
			excused["differ, as they may because match, operations or ignore_updates_to holds changes back"]++
		default:
			report.add(found, v.known[hash])
		}
	}
	for why, n := range excused {
		report.unable(n, why)
	}
	return nil
}

// idOf prefers a Kafka record's key, which has the exact type.
func idOf(m consumer.Message, key json.RawMessage) bsoncore.Value {
	for _, text := range [][]byte{m.Key, key} {
		var raw bson.Raw
		if bson.UnmarshalExtJSON(text, false, &raw) == nil && raw.Lookup("_id").Type != 0 {
			return bsoncore.Document(raw).Lookup("_id")
		}
	}
	return bsoncore.Value{}
}

// Repair asks the leader for a row of each document that is missing or stale, and
// a delete of each that is extra, and returns the ids of the jobs.
func (v *Verify) Repair(ctx context.Context, report *Report) (jobs []string, err error) {
	err = v.Desk.Keeper.Amend(ctx, func(r *checkpoint.Record) error {
		jobs, report.Repaired = nil, 0
		only := rules.Selection{Include: []string{report.Collection}}
		rows := checkpoint.Snapshot{Reason: checkpoint.Repair, Select: only, Sink: v.Sink}
		deletes := rows
		deletes.Deletes = true
		for _, wrong := range report.wrong {
			switch {
			case wrong.finding != extra && !report.unnamed:
				jobs, report.Repaired = append(jobs, r.QueueDocument(rows, wrong.id)), report.Repaired+1
			case wrong.finding == extra && wrong.id.Type != 0 && !v.wholeKey():
				jobs, report.Repaired = append(jobs, r.QueueDocument(deletes, wrong.id)), report.Repaired+1
			}
		}
		if report.unnamed {
			rows.ID = checkpoint.NewID()
			jobs, report.Repaired = append(jobs, r.Queue(rows)), report.Repaired+report.Missing+report.Stale
		}
		r.Note(v.Desk.By, "repair", fmt.Sprintf("%d documents of %s in %s", report.Repaired, report.Collection, v.Sink))
		return nil
	})
	return slices.Compact(slices.Sorted(slices.Values(jobs))), err
}
