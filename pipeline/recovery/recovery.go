// Package recovery decides how a pipeline goes on: at its first start, and after every fault, reload and reset.
//
// It does no I/O. The record, each sink's tail and facts about the oplog go in. A Plan comes out: where each sink
// starts, which gaps that leaves, and which snapshots repair them. The caller stores the plan in one write, before it
// publishes anything. A crash before that write leads to the same decision again, and a crash after it finds the gaps
// in the record, so no gap can be passed in silence.
package recovery

import (
	"cmp"
	"log/slog"
	"slices"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/sink"
)

// Input is everything that a decision depends on.
type Input struct {
	Record *checkpoint.Record
	// Sinks are those to decide for. Others are the rest of the configured ones, which have no Tail or Stamp.
	Sinks, Others []Sink
	// Joining says that this instance has stored a plan since it took the lease, so the Others may be publishing.
	// Otherwise none of them is open.
	Joining bool
	Cluster query.Cluster
	Facts   Facts

	Rules *rules.Set
	// HashKey is the fingerprint of the redaction key, if there is one.
	HashKey string
	// StopOnLoss makes it fatal to skip changes that nobody asked to skip. A broker that has lost rows, or one
	// collection's topic, still only gets a gap, as the stream itself goes on without skipping.
	StopOnLoss bool
	// StartIsSet says that the configuration names a starting time, in place of "now".
	StartIsSet bool
	// TakesOver says that a first run goes on where another program stopped, whose consumers have the documents.
	TakesOver bool
	// CheckpointInSource says that a restore of MongoDB restores the record too.
	CheckpointInSource bool

	// HistoryLosses counts the times in a row that MongoDB has refused this process its position.
	HistoryLosses int
	// LastCluster is the identity of the MongoDB that this process last read, or empty.
	LastCluster string
	// RetrySnapshots asks for the copies that have failed to be queued again.
	RetrySnapshots bool
}

// Sink is a configured sink, as it was found on opening.
type Sink struct {
	Name    string
	Address string
	View    *rules.View
	// Transactions says that it gets a message at the end of each transaction.
	Transactions bool
	// StillOpen says that its writer has not failed, and that the record has all that it acknowledged. It has no Tail.
	StillOpen bool
	Tail      sink.Tail
	// Stamp is what the tail's stamp says. It is zero if there is none.
	Stamp event.Stamp
}

// Refusal is a fatal error that concerns some sinks only. The caller can decide again without them.
type Refusal struct {
	Sinks []string
	Err   error
}

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// StartOver is the error for sinks that are joining, when every sink has to move. The caller closes them all, and
// decides again with the Sinks among them, as the evidence may be in their tails.
type StartOver struct {
	Sinks []string
	Cause string
}

func (s StartOver) Error() string { return s.Cause }

// Decide returns the plan, or a fatal error if a person must decide.
//
// If it needs a fact about MongoDB that in.Facts lacks, it returns a Question as its error. The caller adds the answer
// and calls it again. So an ordinary start pays only for the few questions that it needs.
func Decide(in Input) (*Plan, error) {
	d := newDecision(in)
	if err := d.decide(); err != nil {
		return nil, err
	}
	if err := d.compareCollections(); err != nil {
		return nil, err
	}
	return d.plan(), nil
}

// decision is the work of one call to Decide.
type decision struct {
	in Input
	// sinks and others are as in the Input.
	sinks, others []*sinkState
	// gaps concern all that is watched, and collectionGaps one collection each.
	gaps, collectionGaps []checkpoint.Gap
	// newTimeline says that a reset or another MongoDB has cut the stream off from the events seen before.
	newTimeline   bool
	sourceChanged bool
	// published is what is taken to have been published, if the record cannot say.
	published             []string
	publishedIsIncomplete bool
	warnings              []Warning
}

// sinkState is a sink with what has been decided for it so far.
type sinkState struct {
	Sink
	start  checkpoint.Sink
	reason ResumeReason
	// recorded is the record's state of the sink, or the one that it would begin with.
	recorded checkpoint.Sink
	// discontinuous says that what the sink gets next does not follow on what it has.
	discontinuous bool
	// view is the stored form of its View, and reconfigured the collections that it got under other filters.
	view         checkpoint.View
	reconfigured []string
}

func newDecision(in Input) *decision {
	d := &decision{in: in}
	newState := func(s Sink) *sinkState {
		recorded := recordedState(in.Record, s)
		return &sinkState{
			Sink:     s,
			start:    recorded,
			recorded: recorded,
			view:     checkpoint.ViewOf(s.View, in.Record.Salt, in.HashKey),
		}
	}
	for _, s := range in.Sinks {
		state := newState(s)
		state.start, state.reason = resume(in.Record, s, in.StartIsSet)
		d.sinks = append(d.sinks, state)
	}
	for _, s := range in.Others {
		state := newState(s)
		state.start.Unopened = unopenedState(in.Record, state.recorded)
		d.others = append(d.others, state)
	}
	return d
}

// decide starts from where each sink would resume, and moves the sinks that cannot go on from there.
func (d *decision) decide() error {
	sourceChange, err := d.detectSourceChange()
	d.sourceChanged = sourceChange != ""
	switch resets := d.in.Record.ResetTo != 0; {
	case err != nil:
		return err
	case d.in.Joining && (resets || d.sourceChanged):
		return StartOver{Sinks: namesOf(d.sinks), Cause: cmp.Or(sourceChange, "the position is to be reset")}
	case resets:
		return d.reset()
	case d.sourceChanged:
		return d.changeSource(sourceChange)
	}
	for _, s := range d.sinks {
		if err := d.recoverSink(s); err != nil {
			return err
		}
	}
	if d.in.HistoryLosses > 0 || readFrom(d.sinks) < d.in.Cluster.Oldest {
		return d.skipLostHistory()
	}
	return nil
}

// all returns every configured sink.
func (d *decision) all() []*sinkState { return slices.Concat(d.sinks, d.others) }

func namesOf(sinks []*sinkState) (names []string) {
	for _, s := range sinks {
		names = append(names, s.Name)
	}
	return names
}

func (d *decision) setOf(sinks []*sinkState) checkpoint.SinkSet {
	return checkpoint.SetOf(namesOf(sinks), namesOf(d.all()))
}

// readFrom is where a cursor for some sinks has to start, as things stand.
func readFrom(sinks []*sinkState) event.Time {
	byReadFrom := func(a, b *sinkState) int { return cmp.Compare(a.start.ReadFrom(), b.start.ReadFrom()) }
	return slices.MinFunc(sinks, byReadFrom).start.ReadFrom()
}

// earliestStart is that of the sink which is furthest behind.
func earliestStart(sinks []*sinkState) event.Position {
	return slices.MinFunc(sinks, byStart).start.Position
}

// furthestPosition is the furthest that the pipeline is known to have got.
func (d *decision) furthestPosition() event.Position {
	return event.Later(slices.MaxFunc(d.all(), byStart).start.Position, d.in.Record.Position)
}

func byStart(a, b *sinkState) int { return a.start.Position.Compare(b.start.Position) }

// jump makes a sink go on from a position that does not follow on what it has.
func (s *sinkState) jump(to event.Position) {
	s.start.Position = to
	s.start.Origin = to
	s.start.RecheckFrom = 0
	s.discontinuous = true
}

// addGap notes a gap in all that is watched. A copy repairs it if it begins at a position or later.
func (d *decision) addGap(gap checkpoint.Gap, repairableFrom event.Position) error {
	namespaces, err := d.in.Facts.watched()
	if err != nil {
		return err
	}
	for _, ns := range namespaces {
		gap.Namespaces = append(gap.Namespaces, ns.String())
	}
	if len(namespaces) == 0 {
		gap.Namespaces = d.in.Rules.Watched().Include
	}
	if gap.From > gap.To {
		gap.From, gap.To = gap.To, gap.From
	}
	gap.RepairableFrom = repairableFrom.StartOfTime()
	gap.ListedAt = d.in.Cluster.Latest
	gap.Unannounced = true
	for _, name := range d.in.Record.EmptiedDuring(gap) {
		if d.in.Rules.For(event.ParseNamespace(name)).Watched && !slices.Contains(gap.Namespaces, name) {
			gap.Namespaces = append(gap.Namespaces, name)
		}
	}
	d.gaps = append(d.gaps, gap)
	return nil
}

// checkLossPolicy returns the error that stops sinks which are set to stop rather than skip changes.
func (d *decision) checkLossPolicy(cause string, sinks []*sinkState) error {
	if !d.in.StopOnLoss {
		return nil
	}
	return Refusal{Sinks: namesOf(sinks), Err: fault.Fatalf("%s", cause).Fixf(
		`to go on without what is missing, run "tailrace reset --to now", start Tailrace, and run "%s"; `+
			`or set source.on_history_lost = "recover"`,
		checkpoint.SnapshotCommand(d.in.Rules.Watched().Include, d.setOf(sinks)))}
}

func (d *decision) warn(message string, attrs ...slog.Attr) {
	d.warnings = append(d.warnings, Warning{Message: message, Attrs: attrs})
}
