package checkpoint

import (
	"fmt"
	"slices"
	"testing"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

func missing(collection string, at event.Time) Gap {
	return Gap{
		Reason: ImageMissing, Namespaces: []string{"shop." + collection}, From: at, To: at,
		Keys: []string{fmt.Sprintf(`{"_id":%d}`, at)}, RepairableFrom: event.Position{Time: at + 1}, Unannounced: true,
	}
}

func TestTheRecordStaysSmall(t *testing.T) {
	r := Record{Watched: rules.Selection{Include: []string{"shop.*"}}}
	for i := range event.Time(5000) {
		r.AddGap(missing(fmt.Sprint("c", uint64(i%700)), i))
		if i < 500 {
			r.Gaps[len(r.Gaps)-1].Resolve("resolved")
			r.Gaps[len(r.Gaps)-1].Unannounced = false
		}
		r.QueueSnapshot(SnapshotJob{Reason: Requested})
		r.NextSnapshot(nil).State = Done
		r.AddAuditEntry("me", "snapshot", "shop.orders")
	}
	if data, err := encode(r, new(listsCodec)); err != nil || len(data) > 64<<10 {
		t.Errorf("the record takes %d bytes (%v)", len(data), err)
	}
	for i := range 700 {
		ns := event.Namespace{DB: "shop", Collection: fmt.Sprint("c", i)}
		hasIt := func(g Gap) bool { return rules.Selection{Include: g.Unrepaired}.Has(ns) }
		if !slices.ContainsFunc(r.OpenGaps(), hasIt) {
			t.Fatalf("no open gap has %s", ns)
		}
	}
}

func TestAnEventThatIsReadAgainIsNoNewGap(t *testing.T) {
	var r Record
	r.AddGap(missing("orders", 5))
	r.Gaps[0].Resolve("resolved")
	if r.AddGap(missing("orders", 5)) || !r.AddGap(missing("orders", 6)) || len(r.Gaps) != 2 {
		t.Errorf("got %+v", r.Gaps)
	}
}

func TestOnlyALaterCopyToTheRightSinksRepairs(t *testing.T) {
	everything := func(rules.Pattern) bool { return true }
	for _, c := range []struct {
		gapSinks SinkSet
		copies   []SinkSet
		began    event.Time
		repaired bool
	}{
		{nil, []SinkSet{nil}, 6, true},
		{nil, []SinkSet{nil}, 5, false},
		{nil, []SinkSet{{"nats"}}, 6, false},
		{nil, []SinkSet{{"nats"}, {"kafka"}}, 6, true},
		{SinkSet{"nats"}, []SinkSet{{"nats"}}, 6, true},
		{SinkSet{"nats"}, []SinkSet{{"kafka"}}, 6, false},
		{SinkSet{"nats"}, []SinkSet{nil}, 6, true},
	} {
		// The third sink does not get the collection, so it needs no copy.
		r := Record{
			Sinks: map[string]Sink{"nats": {}, "kafka": {}, "logs": {}},
			Views: map[string]View{"logs": {Select: []string{"logs.*"}}},
		}
		gap := missing("orders", 5)
		gap.Sinks = c.gapSinks
		r.AddGap(gap)
		for _, sinks := range c.copies {
			r.RepairGaps(WholeCopy{Sinks: sinks, BeganAt: event.Position{Time: c.began}, Has: everything})
		}
		if r.Gaps[0].IsOpen() == c.repaired {
			t.Errorf("%+v: got %+v", c, r.Gaps[0])
		}
	}
}

func TestTheRepairCommandSurvivesAShell(t *testing.T) {
	got := SnapshotCommand([]string{"shop.orders", "shop.*", "shop.it's"}, nil)
	if got != `tailrace snapshot shop.orders 'shop.*' 'shop.it'\''s'` {
		t.Errorf("got %s", got)
	}
}

func TestAJobThatHasEndedDoesNotStandInForANewOne(t *testing.T) {
	var r Record
	job := SnapshotJob{Reason: Initial, Sinks: SinkSet{"kafka"}}
	first := r.QueueSnapshot(job)
	r.RequestRestart(first)
	r.FinishSnapshot(SnapshotJob{ID: first, State: Cancelled})
	if r.QueueSnapshot(job) == first || r.NextSnapshot(nil) == nil {
		t.Errorf("got %+v", r.Snapshots)
	}
}

func TestAGapThatReachesBackOverADropNamesItsCollection(t *testing.T) {
	var r Record
	r.ForgetPublished(10, "logs.visits")
	for _, reason := range []Reason{SinkLost, Reset} {
		over, after := Gap{Reason: reason, From: 5, ListedAt: 20}, Gap{Reason: reason, From: 11, ListedAt: 20}
		if len(r.EmptiedDuring(over)) != 1 || len(r.EmptiedDuring(after)) != 0 {
			t.Errorf("%s: only a gap from before the drop may hide it", reason)
		}
	}
}
