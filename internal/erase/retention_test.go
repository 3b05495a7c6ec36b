package erase

import (
	"strings"
	"testing"
	"time"
)

func TestUntilWhenRecordsRemain(t *testing.T) {
	newest := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	const day, never = "86400000", "9223372036854775807"
	for want, settings := range map[string][4]string{
		"between 2026-01-02T00:00:00Z and 2026-01-03T00:00:00Z": {"delete", day, day, never},
		"with no end":                   {"delete", "-1", day, never},
		"would set a time":              {"compact", day, day, never},
		"by about 2026-01-02T01:00:00Z": {"compact", "-1", day, day},
		"by about 2026-01-03T00:00:00Z": {"compact,delete", day, day, never},
		"does not tell":                 {},
	} {
		config := map[string]string{
			"cleanup.policy": settings[0], "retention.ms": settings[1], "segment.ms": settings[2],
			"max.compaction.lag.ms": settings[3],
		}
		if got, _ := remains(config, newest, newest.Add(time.Hour)); !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", settings, got, want)
		}
	}
}
