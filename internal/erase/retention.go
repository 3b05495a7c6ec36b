package erase

import (
	"strconv"
	"strings"
	"time"
)

func isCompacted(config map[string]string) bool {
	return strings.Contains(config["cleanup.policy"], "compact")
}

// durationOf reads a topic's setting in milliseconds. It reports false if that is not known, or sets no limit.
func durationOf(config map[string]string, key string) (time.Duration, bool) {
	const century = 100 * 365 * 24 * time.Hour
	millis, err := strconv.ParseInt(config[key], 10, 64)
	return time.Duration(millis) * time.Millisecond, err == nil && millis >= 0 && millis < century.Milliseconds()
}

// remains says until when a topic keeps records of which the last is from a time. In a compacted topic they have a
// tombstone, or a later record, by now.
//
// Kafka deletes a segment when its last record has expired, and may write to it for segment.ms. Its cleaner waits until
// enough of a partition is garbage, unless max.compaction.lag.ms sets a limit.
func remains(config map[string]string, newest, now time.Time) (text string, goneBy time.Time) {
	retention, expires := durationOf(config, "retention.ms")
	segment, rolls := durationOf(config, "segment.ms")
	expires = expires && strings.Contains(config["cleanup.policy"], "delete")
	if expires && rolls {
		goneBy = newest.Add(retention + segment)
	}
	if lag, limited := durationOf(config, "max.compaction.lag.ms"); isCompacted(config) && limited {
		if compacted := now.Add(lag); goneBy.IsZero() || compacted.Before(goneBy) {
			goneBy = compacted
		}
	}
	goneBy = goneBy.UTC().Truncate(time.Second)
	earliest := newest.Add(retention).UTC().Format(time.RFC3339)
	latest := goneBy.Format(time.RFC3339)
	switch {
	case isCompacted(config) && goneBy.IsZero():
		return "until Kafka compacts the topic, for which only its max.compaction.lag.ms would set a time", goneBy
	case isCompacted(config):
		return "until Kafka compacts the topic, by about " + latest, goneBy
	case !goneBy.IsZero():
		return "until they expire, between " + earliest + " and " + latest, goneBy
	case expires:
		return "until they expire, after " + earliest, goneBy
	case config["retention.ms"] == "":
		return "for as long as the topic keeps records, which Kafka does not tell this user", goneBy
	}
	return "with no end, as the topic has no limit on age", goneBy
}
