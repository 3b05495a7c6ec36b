package pipeline

import (
	"context"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/output"
	"tailrace/sink"
)

// sweepAfter sees to it that a drop or a rename empties the tables of its collections. The sweeps are stored before the
// event is published, as it is never read again for a sink that has it.
func (s *sequencer) sweepAfter(ctx context.Context, change *event.Change) error {
	if len(s.pending.sweeps) > 0 {
		if err := s.flush(ctx); err != nil { // so that the record shows how much room there is
			return err
		}
	}
	emptied := []event.Namespace{change.Namespace}
	if change.Op == event.Rename {
		emptied = append(emptied, change.RenamedTo)
	}
	for _, ns := range emptied {
		for _, out := range s.lacking(ns, change) {
			switch {
			case out.TableOf(ns) == nil:
			case s.committer.Record().HasRoomToSweep(out.Name()):
				sweep := checkpoint.Sweep{
					Sink:      out.Name(),
					Namespace: ns.String(),
					Before:    change.Position.StartOfNextTime(),
				}
				s.pending.sweeps = append(s.pending.sweeps, sweep)
			default:
				// The copy that repairs this gap waits for room.
				s.pending.noteGap(kindOf(checkpoint.CollectionReplaced, ns, []*output.Output{out}), change.Position)
			}
		}
	}
	return nil
}

// AddRemoval implements snapshot.Publisher.
func (s *sequencer) AddRemoval(
	ctx context.Context, out *output.Output, ns event.Namespace, stale sink.Entry,
) (oldForm bool, err error) {
	deletion := s.synthesizer.SweptDelete(ns, s.watermark.Assign(), stale.Destination+string(stale.Key))
	deletion.Order = s.orders.At(deletion.Position)
	if err := s.makeRoom(ctx, out, deletion); err != nil {
		return false, err
	}
	oldForm, err = out.AddRemoval(ctx, deletion, stale)
	return oldForm, s.dismissIfFailed(ctx, out, err)
}
