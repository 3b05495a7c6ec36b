package pipeline

import (
	"cmp"
	"context"
	"errors"

	"tailrace/checkpoint"
	"tailrace/internal/fault"
	"tailrace/pipeline/output"
	"tailrace/pipeline/transform"
)

// origin is where a message comes from.
type origin int

const (
	fromOplog origin = iota
	fromSnapshot
)

// asPoison returns the fault of Output.Add that concerns just the one change, or nil.
func asPoison(err error) *fault.FatalError {
	if err == nil || errors.As(err, new(output.SinkError)) {
		return nil
	}
	poison, _ := errors.AsType[*fault.FatalError](err)
	return poison
}

// stopOrSkip deals with a change that cannot be published to some outputs. sink names the one that it is too much
// for, or is empty if no sink could take it.
//
// The first time, it stores which change that is, and stops those outputs. tailrace skip then marks it in the record.
// When they meet the same change again and it fails again, it is passed with a gap.
func (s *sequencer) stopOrSkip(
	ctx context.Context, result *transform.Result, from origin, outputs []*output.Output, sink string,
	failure *fault.FatalError,
) error {
	if len(outputs) == 0 {
		return nil
	}
	change := &result.Change
	poison := checkpoint.Poison{
		ID:        change.ID,
		Row:       from == fromSnapshot,
		Sink:      sink,
		Namespace: change.Namespace.String(),
		Time:      change.Position.Time,
		Cause:     failure.Cause,
		Stopped:   namesOf(outputs),
	}
	if result.Key != nil {
		poison.Key = s.synthesizer.KeyText(change.Namespace, result.Key)
	}
	if poison.Row {
		poison.ID = s.synthesizer.DocumentID(change.Namespace, result.Key)
	}
	if s.committer.Record().Skips(poison) {
		s.pending.noteGap(kindOf(checkpoint.Skipped, change.Namespace, outputs), change.Position, poison.Key)
		for _, name := range poison.Stopped {
			if poison.Row {
				s.pending.skippedRows = append(s.pending.skippedRows, skippedRow{change.Namespace, name})
			}
		}
		return nil
	}

	if err := s.flush(ctx); err != nil {
		return err
	}
	var stored checkpoint.Poison
	err := s.committer.Commit(ctx, func(r *checkpoint.Record) {
		r.StopAt(poison)
		stored = *cmp.Or(r.StopOf(poison.Stopped[0]), &poison)
	})
	if err != nil {
		return err
	}
	stop := poisonError{fault.Fatalf("stopped at %s: %s", stored, failure.Cause).
		Fixf("%s; or pass just this one, with a gap: tailrace skip", failure.Fix)}
	for _, out := range outputs {
		out.Leave(stop)
	}
	return nil
}

// poisonError stops a sink until the record says that its change is to be skipped.
type poisonError struct{ error }

func (e poisonError) Unwrap() error { return e.error }
