package checkpoint

import (
	"context"

	"tailrace/internal/survey"
)

// Survey implements survey.Surveyor.
func (k *Keeper) Survey(ctx context.Context, found *survey.Survey) {
	switch exists, err := k.Load(ctx); {
	case found.Failed(err):
		return
	case exists:
		found.Fact("the checkpoint in %s is at %s", k.store, k.Record().Position)
	default:
		found.Fact("there is no checkpoint yet in %s", k.store)
	}
	if open := k.Record().OpenGaps(); len(open) > 0 {
		found.Warn("%d gaps are open; tailrace gaps shows how to repair them", len(open))
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	k.store.Survey(ctx, found)
}
