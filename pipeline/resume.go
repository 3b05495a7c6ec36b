package pipeline

import (
	"cmp"
	"context"
	"errors"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/seal"
	"tailrace/sink"
)

// open opens every sink, decides where each resumes, and stores that.
func (p *Pipeline) open(ctx context.Context, cluster event.Cluster) (_ *session, err error) {
	keeper := p.opts.Keeper
	record := keeper.Record()
	source := checkpoint.Source{ID: cmp.Or(cluster.ID, record.Source.ID), Set: cluster.Set}
	s := &session{Pipeline: p, cluster: cluster, salt: record.Salt}
	defer func() {
		if err != nil {
			s.close()
		}
	}()

	term := record.Lease.Term
	stamper := func(position event.Position) string {
		return event.Stamp{Position: p.opts.Keys.Seal(position), Term: term, Writes: keeper.Writes(), Cluster: source.ID}.Encode()
	}
	var newest event.Stamp
	var notices []notice
	for _, output := range p.opts.Outputs {
		writer, tail, err := output.Sink.Open(ctx, stamper)
		if err != nil {
			return nil, err
		}
		l := &lane{output: output, writer: writer}
		s.lanes = append(s.lanes, l)
		stamp, err := p.readStamp(output, tail, source, record.Sinks[output.Name])
		if err != nil {
			return nil, err
		}
		newest.Term, newest.Writes = max(newest.Term, stamp.Term), max(newest.Writes, stamp.Writes)

		var n notice
		l.start, n = resume(record, output.Name, tail, stamp.Position, p.opts.Start.IsZero())
		if n == noticeBehind || n == noticeReturned {
			if err := p.checkRewind(ctx, output, tail, l.start.Position); err != nil {
				return nil, err
			}
		}
		l.start.Address = output.Sink.Address()
		l.queue = newQueue(p.opts.Buffer/len(p.opts.Outputs), l.start.Position, l.start.Sequence)
		notices = append(notices, n)
	}

	// A tail from a later term is a successor's, and then this write fails. If
	// it succeeds, the lease is ours and it is the record that went back in time.
	outdated := newest.Term > term || newest.Writes > record.Writes
	if outdated {
		term = max(term, newest.Term) + 1
	}
	sinks := s.acknowledged()
	if err := keeper.Update(ctx, func(r *checkpoint.Record) {
		r.Source, r.Lease.Term, r.Writes = source, term, max(r.Writes, newest.Writes)
		r.SetSinks(sinks)
	}); err != nil {
		return nil, err
	}
	s.announce(record, notices, outdated)
	s.from = s.checkpointed()
	return s, nil
}

// announce logs what has changed since the record was as before.
func (s *session) announce(before checkpoint.Record, notices []notice, outdated bool) {
	log := s.opts.Log
	if outdated && len(before.Sinks) > 0 {
		log.Warn("the checkpoint is older than the broker's last message, so it was restored; " +
			"if MongoDB's data was restored too, consumers have seen changes that are now undone")
	}
	for i, l := range s.lanes {
		if delete(before.Sinks, l.output.Name); notices[i] != "" {
			log.Warn(string(notices[i]), "sink", l.output.Name, "position", l.start.Position.String())
		}
	}
	for name, gone := range before.Sinks {
		log.Warn("the sink is no longer configured, and the checkpoint no longer waits for it", "sink", name, "position", gone.Position.String())
	}
}

// checkRewind keeps a good checkpoint from being replaced by one that cannot
// work, or that would repeat what a broker still has.
func (p *Pipeline) checkRewind(ctx context.Context, output Output, tail sink.Tail, to event.Position) error {
	const goOn = "remove the checkpoint (%s) and set source.start to %s"
	keeper := p.opts.Keeper
	if tail.Remains != "" {
		return event.Fatalf("%s has lost the position, but %s still has messages, which publishing again would repeat", output.Sink.Address(), tail.Remains).
			Fixf("delete the collections' topics too, to have them filled again; or to keep them, "+goOn, keeper.Where(), keeper.Record().Position)
	}
	err := p.probe(ctx, to.Time)
	if !errors.Is(err, event.ErrHistoryLost) {
		return err
	}
	return event.Fatalf("history is lost: %s lacks the changes since %s, and MongoDB's oplog no longer holds them all", output.Sink.Address(), to).
		Fixf("restore the broker; or to go on without them, "+goOn, keeper.Where(), keeper.Record().Position)
}

// readStamp returns the tail's stamp, or a zero one if it has none.
func (p *Pipeline) readStamp(output Output, tail sink.Tail, source checkpoint.Source, known checkpoint.Sink) (event.Stamp, error) {
	if tail.Stamp == "" {
		return event.Stamp{}, nil
	}
	stamp, err := event.ParseStamp(tail.Stamp)
	if err != nil {
		return stamp, event.Fatalf("the last position in %s cannot be read: %v", output.Sink.Address(), err).
			Fixf("run the version of Tailrace that wrote it, or a later one")
	}
	if differ(stamp.Cluster, source.ID) {
		return stamp, event.Fatalf("%s holds the changes of another MongoDB: cluster %s, not %s", output.Sink.Address(), stamp.Cluster, source.ID).
			Fixf("correct source.uri, or publish to a new or purged stream")
	}
	// On a quiet stream the tail can outlive its key. That is no matter while the
	// checkpoint knows of that very message.
	if stamp.Position, err = p.opts.Keys.Open(stamp.Position); err != nil && (tail.Identity != known.Identity || tail.Sequence != known.Sequence) {
		return stamp, seal.WrongKey("the last position in " + output.Sink.Address())
	}
	return stamp, nil
}

// notice is what a person should know about where a sink resumes.
type notice string

const (
	noticeAdopted   notice = "there is no checkpoint, but the broker has this pipeline's messages; resuming after the last one"
	noticeAdded     notice = "the sink is new, and starts at the checkpoint"
	noticeReturned  notice = "the sink was left out of an earlier run; resuming after its last message"
	noticeBehind    notice = "the broker has lost acknowledged messages; publishing them again"
	noticeMayRepeat notice = "the broker's newest messages were purged or expired before the checkpoint passed them; some messages may repeat"
)

// resume decides where a sink goes on. stamped is the position at its tail, or
// zero. startsNow says that no starting time is configured.
func resume(record checkpoint.Record, name string, tail sink.Tail, stamped event.Position, startsNow bool) (checkpoint.Sink, notice) {
	state, known := record.Sinks[name]
	var n notice
	switch {
	case len(record.Sinks) == 0:
		state.Position = record.Position
		if stamped.Time != 0 && startsNow {
			state.Position, n = stamped, noticeAdopted
		}
		state.Origin = state.Position
	case !known && stamped.Time != 0:
		state.Position, state.Origin, n = stamped, stamped, noticeReturned
	case !known:
		state.Position, state.Origin, n = record.Position, record.Position, noticeAdded
	case tail.Rewound || tail.Sequence < state.Sequence || tail.Identity != state.Identity && !tail.Continued && state.Sequence > 0:
		state.Position, n = state.Origin, noticeBehind
		if stamped.Time != 0 {
			state.Position = stamped
		}
	case tail.Sequence > state.Sequence && tail.Uncertain:
		n = noticeMayRepeat
	}
	state.Position = event.Later(state.Position, stamped)
	state.Identity, state.Sequence = tail.Identity, tail.Sequence
	return state, n
}
