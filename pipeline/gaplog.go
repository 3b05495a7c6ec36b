package pipeline

import (
	"log/slog"
	"strings"

	"tailrace/checkpoint"
)

// gapCauses explains the gaps that nothing else in the log does.
var gapCauses = map[checkpoint.Reason]string{
	checkpoint.ImageMissing: "a required image is missing, so the event is published with imageMissing: true; " +
		"enable changeStreamPreAndPostImages on the collection with collMod",
	checkpoint.CollectionReplaced: "another collection was renamed onto the name, and its documents have no events",
	checkpoint.EventTooLarge:      "a change has a field over 16 MB, and is published without it",
	checkpoint.KeyChanged:         "the collection has another shard key, so its earlier messages have other keys",
	checkpoint.LookupMissed:       "lookups found no document, and those documents could not all be read again",
}

func logGap(log *slog.Logger, gap checkpoint.Gap) {
	log = log.With(
		"gap", gap.ID,
		"reason", gap.Reason,
		"namespaces", strings.Join(gap.Namespaces, ","),
		"from", gap.From.String(),
		"to", gap.To.String())
	if gap.Sinks != nil {
		log = log.With("sink", strings.Join(gap.Sinks, ","))
	}
	if cause, ok := gapCauses[gap.Reason]; ok {
		log = log.With("cause", cause)
	}
	if gap.IsOpen() {
		log.Warn("changes are missing", "repair", gap.RepairCommand())
	} else {
		log.Info("announced a gap that needs no repair", "resolution", gap.Resolution)
	}
}
