package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"tailrace/internal/rules"
)

// formatVersion must rise with any change to Record's stored form. Format 1 lacks every field from CommittedVersion on,
// and format 2 every field from ResetSkips on. Both have all their lists within the record.
const formatVersion = 3

// envelope is the stored form. The checksum covers the record's compact JSON and then the lists, as one changed digit
// would otherwise skip events silently.
type envelope struct {
	Format   int             `json:"format"`
	Checksum string          `json:"crc32"`
	Record   json.RawMessage `json:"record"`
	Lists    string          `json:"lists,omitempty"`
}

// ErrDamaged is for a Store that finds something other than what it wrote.
var ErrDamaged = errors.New("it is not a Tailrace checkpoint")

type newerError int

func (e newerError) Error() string {
	return fmt.Sprintf("it has format %d, and this version reads format %d", int(e), formatVersion)
}

func encode(r Record, codec *listsCodec) ([]byte, error) {
	r = r.clone()
	lists, err := codec.encode(r.takeLists())
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{Format: formatVersion, Checksum: checksum(body, lists), Record: body, Lists: lists})
}

// decode's errors never quote the data, which holds tokens.
func decode(data []byte, codec *listsCodec) (Record, error) {
	var version struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &version) != nil || version.Format < 1 {
		return Record{}, ErrDamaged
	}
	if version.Format > formatVersion {
		return Record{}, newerError(version.Format)
	}
	var stored envelope
	var body bytes.Buffer
	parses := json.Unmarshal(data, &stored) == nil && json.Compact(&body, stored.Record) == nil
	if !parses || checksum(body.Bytes(), stored.Lists) != stored.Checksum {
		return Record{}, errors.New("its checksum does not match")
	}
	var r Record
	decoder := json.NewDecoder(&body)
	decoder.DisallowUnknownFields()
	if decoder.Decode(&r) != nil || len(r.Salt) == 0 || r.Position.Time == 0 {
		return Record{}, ErrDamaged
	}
	lists, err := codec.decode(stored.Lists)
	if err != nil {
		return Record{}, ErrDamaged
	}
	r.putLists(lists)
	if stored.Format == 1 {
		r.CommittedVersion = r.Version
	}
	if stored.Format <= 2 {
		r.separateSinksOfFormat2()
		r.shrinkFormat2()
	}
	return r, nil
}

func checksum(body []byte, lists string) string {
	return fmt.Sprintf("%08x", crc32.Update(crc32.ChecksumIEEE(body), crc32.IEEETable, []byte(lists)))
}

// separateSinksOfFormat2 gives each sink what format 2 had once for all of them.
func (r *Record) separateSinksOfFormat2() {
	r.Views = map[string]View{}
	for name, s := range r.Sinks {
		s.LastMarker = r.LastMarker
		r.Sinks[name] = s
		r.Views[name] = View{Copied: r.CopiedInFormat2, HashKey: r.Key}
	}
	r.CopiedInFormat2 = rules.Selection{}
	// Format 2 kept the jobs of a sink that had been left out, until their turn came.
	for i := range r.Snapshots {
		job := &r.Snapshots[i]
		if job.Sinks != nil && len(r.Sinks) > 0 && !job.Sinks.HasAny(r.SinkNames()) {
			job.dropSink(job.Sinks.Only())
		}
	}
}

// shrinkFormat2 makes room in a record that may have filled its store, which would then refuse the very writes that
// work through its jobs. Format 2 had no bound on the ids of moved documents, nor on the names in a gap. Whole copies
// and patterns cover all that those did.
func (r *Record) shrinkFormat2() {
	const maxMovedBytes = 128 << 10
	isMoved := func(job SnapshotJob) bool { return job.Reason == Moved && job.State == Queued && !job.Cancel }
	var moved []SnapshotJob
	size := 0
	for _, job := range r.Snapshots {
		if isMoved(job) {
			size += len(job.Filter)
			job.Filter = nil
			moved = append(moved, job)
		}
	}
	if size > maxMovedBytes {
		r.Snapshots = slices.DeleteFunc(r.Snapshots, isMoved)
		for _, job := range moved {
			r.QueueSnapshot(job)
		}
	}
	for i := range r.Gaps {
		r.shortenNamespaces(&r.Gaps[i])
	}
	for i := range r.Markers {
		if len(r.Markers[i].Namespaces) > maxGapNamespaces {
			r.Markers[i].Namespaces = r.watchedPatterns()
		}
	}
}
