package source

import (
	"strings"
	"testing"
)

// The collection A has been dropped. Each case has the events of its name from then on, until it is seen to have
// documents.
func TestAMoveIsToldFromADropByWhatFollows(t *testing.T) {
	for events, wantMove := range map[string]bool{
		"":                                    true,
		"insert:B":                            true,
		"create:C":                            true, // it is being moved again
		"create:C drop:B insert:C":            true,
		"create:C drop:C insert:B":            true, // that move has failed
		"drop:A":                              false,
		"rename:B":                            false,
		"create:B insert:B":                   false,
		"create:B create:C drop:B insert:C":   false,
		"create:B shardCollection:B insert:C": false, // resharding changes the UUID without a create
	} {
		history := newNameHistory("A")
		for step := range strings.FieldsSeq(events) {
			op, uuid, _ := strings.Cut(step, ":")
			if history.follow(op, uuid) {
				break
			}
		}
		if history.startsAnew == wantMove {
			t.Errorf("%q: want a move: %t", events, wantMove)
		}
	}
}
