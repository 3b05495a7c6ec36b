package kafkaqueue

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"
)

// progress is what is done in one partition: every offset before next, but for those that are pending.
//
// Jobs finish out of order, and Kafka stores one offset for a partition. Committing past a slow job would lose it in a
// crash. Committing only up to it would repeat every later job, and so break an ordered trigger's order. So a commit
// has the first offset that is not done, and the rest of the progress in its metadata.
type progress struct {
	pending []int64
	next    int64
	// epoch is the leader's when the last offset before next was written, or noEpoch.
	epoch int32
}

const noEpoch = -1

const metadataFormat = "t1:"

// first returns the first offset that is not done.
func (p *progress) first() int64 {
	if len(p.pending) > 0 {
		return p.pending[0]
	}
	return p.next
}

// arrive notes a record that was read directly after the one at the offset after, and reports whether it is still to be
// done. Any pending offset between the two was removed by compaction, and will never arrive.
func (p *progress) arrive(offset, after int64) bool {
	from, _ := slices.BinarySearch(p.pending, after+1)
	to, _ := slices.BinarySearch(p.pending, offset)
	p.pending = slices.Delete(p.pending, from, to)
	if offset < p.next {
		_, pending := slices.BinarySearch(p.pending, offset)
		return pending
	}
	p.pending = append(p.pending, offset)
	p.next = offset + 1
	return true
}

func (p *progress) done(offset int64) {
	if at, found := slices.BinarySearch(p.pending, offset); found {
		p.pending = slices.Delete(p.pending, at, at+1)
	}
}

// encode gives the distance from each pending offset to the one after it, and from
// the last to next. Where Kafka's limit cuts it short, the rest counts as not done.
func (p *progress) encode() string {
	return metadataFormat + base64.RawStdEncoding.EncodeToString(p.distances())
}

// maxDistances is in bytes, and makes 4,000 in base64.
const maxDistances = 3000

// isFull reports whether encode could be cut short after one more poll.
func (p *progress) isFull() bool {
	const mostInAPoll = 3 * pollRecords
	return len(p.pending) > (maxDistances-mostInAPoll)/binary.MaxVarintLen64 &&
		len(p.distances()) > maxDistances-mostInAPoll
}

func (p *progress) distances() (data []byte) {
	for i := 0; i < len(p.pending) && len(data) < maxDistances; i++ {
		following := p.next
		if i+1 < len(p.pending) {
			following = p.pending[i+1]
		}
		data = binary.AppendUvarint(data, uint64(following-p.pending[i]))
	}
	return data
}

// decodeProgress takes the metadata of another program, such as a tool that has
// reset the offsets, as none.
func decodeProgress(committed int64, metadata string) progress {
	p := progress{next: max(committed, 0)}
	text, ours := strings.CutPrefix(metadata, metadataFormat)
	data, err := base64.RawStdEncoding.DecodeString(text)
	if !ours || err != nil {
		return p
	}
	for {
		distance, n := binary.Uvarint(data)
		if n <= 0 {
			return p
		}
		p.pending = append(p.pending, p.next)
		p.next += int64(distance)
		data = data[n:]
	}
}
