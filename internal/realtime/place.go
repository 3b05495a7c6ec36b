package realtime

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tailrace/internal/read"
)

// beforeAnyTopic is the id of the empty place.
const beforeAnyTopic = "0"

// idOf returns a place as the id of an event: for each topic its life and its partitions' sequences, such as
// "5d1c0e5a-17" for a NATS stream.
func idOf(place read.Place) string {
	var id []byte
	for i, topic := range slices.Sorted(maps.Keys(place)) {
		if i > 0 {
			id = append(id, '_')
		}
		id = append(id, place[topic].Life...)
		for _, sequence := range place[topic].Sequences {
			id = strconv.AppendUint(append(id, '-'), sequence, 10)
		}
	}
	return cmp.Or(string(id), beforeAnyTopic)
}

// placeOf undoes idOf. It reports false for an id that is not of these topics.
func placeOf(id string, topics read.Extents) (read.Place, bool) {
	names := map[string]string{}
	for name, extent := range topics {
		names[extent.Life] = name
	}
	place := read.Place{}
	if id == beforeAnyTopic {
		return place, true
	}
	for part := range strings.SplitSeq(id, "_") {
		fields := strings.Split(part, "-")
		name, exists := names[fields[0]]
		if !exists || len(fields) < 2 {
			return nil, false
		}
		for partition, field := range fields[1:] {
			sequence, err := strconv.ParseUint(field, 10, 64)
			if err != nil || partition >= len(topics[name].Last) {
				return nil, false
			}
			place.Move(read.Point{Topic: name, Life: fields[0], Partition: int32(partition), Sequence: sequence})
		}
	}
	return place, true
}
