package snapshot

import (
	"testing"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

var (
	orders = event.Namespace{DB: "shop", Collection: "orders"}
	users  = event.Namespace{DB: "shop", Collection: "users"}
)

func at(time event.Time) event.Position { return event.Position{Generation: 1, Time: time} }

var eventAt100 = event.Position{Generation: 1, Time: 100, Token: "token"}

// given changes a State in which a queued job for shop.orders and shop.users could begin, at the time 100.
type given func(*State)

func copying(s *State) {
	s.Job.State = checkpoint.Running
	s.Job.Current = checkpoint.CollectionProgress{Namespace: orders.String(), FilterDigest: s.FilterDigest}
}

func deleting(s *State) {
	s.Job.Kind = checkpoint.DeleteAbsent
	s.Job.Select = rules.Selection{Include: []string{orders.String()}}
}

func running(s *State)    { s.Job.State = checkpoint.Running }
func cancelled(s *State)  { s.Job.Cancel = true }
func restarted(s *State)  { s.Job.Restart = true }
func replaced(s *State)   { s.Job.Current.Replaced = true }
func shared(s *State)     { s.Shared = true }
func unwatched(s *State)  { s.Watched = false }
func throttled(s *State)  { s.Throttled = true }
func owes(s *State)       { s.OwesJustChanged = true }
func timePasses(s *State) { s.Watermark.AdvanceTo(101) }

func finished(ns event.Namespace) given { return func(s *State) { s.Job.LastFinished = ns.String() } }

func changeIn(ns event.Namespace) given {
	return func(s *State) { s.Watermark.Pass(&event.Change{Position: eventAt100, Namespace: ns, Document: 7}) }
}

func renameOntoOrders(s *State) {
	s.Watermark.Pass(&event.Change{Position: eventAt100, Op: event.Rename, Namespace: users, RenamedTo: orders})
}

func hugeTransaction(s *State) {
	for range 10_001 {
		changeIn(users)(s)
	}
}

func sinkAt(position event.Position) given {
	return func(s *State) { s.Watermark = NewWatermark(at(100), position) }
}

func TestNext(t *testing.T) {
	for _, c := range []struct {
		name  string
		given []given
		want  Action
	}{
		{"a new job", []given{func(s *State) { s.Listed = false }}, ListCollections},
		{"a listed job", nil, BeginCollection},
		{"between two collections", []given{running, finished(orders)}, BeginCollection},
		{"after the last", []given{running, finished(users)}, Finish},
		{"nothing to copy", []given{func(s *State) { s.Collections = nil }}, Finish},

		{"its collection has just changed", []given{changeIn(orders)}, AwaitWatermark},
		{"and time has moved on", []given{changeIn(orders), timePasses}, BeginCollection},
		{"another collection has just changed", []given{changeIn(users)}, BeginCollection},
		{"too much has just changed to tell", []given{hugeTransaction}, AwaitWatermark},
		{"a sink is ahead of the cursor", []given{sinkAt(eventAt100)}, AwaitWatermark},
		{"a sink has only rows at this position", []given{sinkAt(at(100).Next())}, BeginCollection},
		{"the job must not begin yet", []given{func(s *State) { s.Job.NotBefore = at(101) }}, AwaitWatermark},

		{"a collection is under way", []given{copying}, ReadPage},
		{"the rate is limited", []given{copying, throttled}, AwaitTimer},
		{"the sinks are behind", []given{copying, func(s *State) { s.PagesInFlight = 3 }}, AwaitAcks},
		{"a document has just changed", []given{copying, changeIn(orders)}, ReadPage},
		{"and the last page had it", []given{copying, owes, changeIn(orders)}, AwaitWatermark},
		{"the collection has just been replaced", []given{copying, renameOntoOrders}, AwaitWatermark},
		{"any document may just have changed", []given{copying, hugeTransaction}, AwaitWatermark},

		{"cancelled in a collection", []given{copying, cancelled}, AbandonCollection},
		{"cancelled between two", []given{running, cancelled}, Cancel},
		{"cancelled while it waits", []given{cancelled, throttled, changeIn(orders)}, Cancel},
		{"one of its sinks has left in a collection", []given{copying, shared}, Claim},
		{"cancelled, and also for sinks elsewhere", []given{cancelled, shared}, Claim},
		{"its collection is no longer watched", []given{copying, unwatched}, AbandonCollection},
		{"its collection was replaced", []given{copying, replaced}, AbandonCollection},
		{"its where has changed", []given{copying, func(s *State) { s.FilterDigest = "new" }}, RequestRestart},
		{"restarted in a collection", []given{copying, restarted}, AbandonCollection},
		{"restarted between two", []given{running, restarted}, Requeue},

		{"queued deletes", []given{deleting}, StartDeletes},
		{"running deletes", []given{deleting, running}, PublishDeletes},
		{"deletes in a collection that has just changed", []given{deleting, running, changeIn(orders)}, AwaitWatermark},
		{"deletes in a collection that is not watched", []given{deleting, unwatched}, Cancel},
	} {
		state := State{
			Job:          checkpoint.SnapshotJob{State: checkpoint.Queued},
			Watermark:    NewWatermark(at(100), at(100)),
			Collections:  []event.Namespace{orders, users},
			Listed:       true,
			Watched:      true,
			FilterDigest: "digest",
		}
		for _, change := range c.given {
			change(&state)
		}
		if got := Next(state); got != c.want {
			t.Errorf("%s: got the action %d, want %d", c.name, got, c.want)
		}
	}
}

func TestRowsComeBetweenTheEventsAroundThem(t *testing.T) {
	w := NewWatermark(at(100), at(100))
	w.Pass(&event.Change{Position: eventAt100})
	first := w.Assign()
	marker := first.Next()
	w.Reserve(marker)
	order := []event.Position{eventAt100, first, marker, w.Assign(), {Generation: 1, Time: 100, Token: "token2"}}
	for i := 1; i < len(order); i++ {
		if order[i-1].Compare(order[i]) >= 0 {
			t.Errorf("the position %d is not after the one before it", i)
		}
	}
}
