package source

import (
	"strings"
	"testing"
)

// The collection A has been dropped. Each case has the events of its name from then on, up to one that shows what is in
// use. "listed" stands for the catalog's entry, which has no UUID for a user who may not list collections.
func TestAMoveIsToldFromADropByWhatFollows(t *testing.T) {
	for events, wantMove := range map[string]bool{
		"insert:B":                          true,
		"listed:B":                          true,
		"listed:":                           true,
		"create:C drop:B":                   true, // it is moved again
		"create:C listed:B":                 true, // and that move has not ended
		"create:C drop:C insert:B":          true, // or has failed
		"drop:A":                            false,
		"listed:A":                          false,
		"create:B insert:B":                 false,
		"create:B listed:":                  false,
		"create:B create:C drop:B listed:C": false,
		"create:B drop:B create:C shard:C":  false,
	} {
		history := nameHistory{dropped: "A", created: map[string]bool{}}
		var inUse string
		for step := range strings.FieldsSeq(events) {
			op, uuid, _ := strings.Cut(step, ":")
			if !history.follow(op, uuid) {
				inUse = uuid
				break
			}
		}
		if history.predatesDrop(inUse) != wantMove {
			t.Errorf("%s: want %t", events, wantMove)
		}
	}
}
