package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// The headers of a message that carries a stamp.
const (
	headerPosition = "Tailrace-Position"
	headerPipeline = "Tailrace-Pipeline"
)

// tailSearch is how far back a stamp is looked for: past one batch that was
// cut short, with room for other writers' messages.
const tailSearch = 2 * maxBatchMessages

// tail is the end of a stream, as Open finds it.
type tail struct {
	sink.Tail
	// unstamped has the messages after the newest stamp: the start of a unit in a fast batch that was cut off, or of
	// an atomic batch in files that lost their last pages.
	unstamped map[messageKey]struct{}
}

// generation returns that of the stamp, and false if there is none.
func (t tail) generation() (uint64, bool) {
	stamp, err := event.ParseStamp(t.Stamp)
	return stamp.Position.Generation, err == nil
}

// messageKey tells messages apart. One rename has two, in two namespaces.
type messageKey struct{ id, namespace string }

// readTail walks back from the stream's end to this pipeline's newest stamp.
//
// Everything up to that stamp is stored, so the pipeline resumes after it. The checkpoint alone would not do: it is
// written after the ack, and a crash between the two would repeat the last write. The messages on the way to the stamp
// belong to a write that was cut short. The replay will offer them again, so they are noted in order to be left out.
//
// If the walk meets a removed message, or ends without a stamp where there may once have been one, the stream may have
// stored more than it shows, and the tail is Uncertain.
func (s *Sink) readTail(ctx context.Context, stream *openStream, info *jetstream.StreamInfo) (tail, error) {
	state := info.State
	t := tail{unstamped: map[messageKey]struct{}{}}
	t.Identity = natsconn.StreamIdentity(info)
	t.Continued = natsconn.OlderThanItsIdentity(info)
	t.Sequence = state.LastSeq
	exactlyOnce := s.opts.Delivery == sink.ExactlyOnce
	// beforeRemoved has the messages that lie before a removed one.
	var beforeRemoved []messageKey
	for seq := state.LastSeq; seq >= max(state.FirstSeq, 1) && state.LastSeq-seq < tailSearch; seq-- {
		header, found, err := stream.storedHeader(ctx, seq)
		if err != nil {
			return tail{}, err
		}
		id := header.Get(wire.HeaderID)
		stampedBy := header.Get(headerPipeline)
		stampedAtLeastOnce := header.Get(wire.HeaderFollows) != ""
		writtenExactlyOnce := header.Get(headerBatchID) != "" || header.Get(jetstream.ExpectedLastSeqHeader) != ""
		switch {
		case !found:
			t.Uncertain = true
		case stampedBy == s.opts.Pipeline && !follows(header, t.Tail, seq):
			t.Rewound = true
		case stampedBy == s.opts.Pipeline:
			t.Stamp = header.Get(headerPosition)
			return t, nil
		case stampedBy != "" && (exactlyOnce || !stampedAtLeastOnce):
			return tail{}, fault.Fatalf("the pipeline %q writes to the stream %s, "+
				"and an exactly-once stream can have only one writer", stampedBy, s.opts.Stream).
				Fixf("give the pipeline %q its own %s and %s", s.opts.Pipeline, s.key("stream"), s.key("prefix"))
		case id != "" && writtenExactlyOnce:
			key := messageKey{id, header.Get(wire.HeaderNamespace)}
			t.unstamped[key] = struct{}{}
			if t.Uncertain {
				beforeRemoved = append(beforeRemoved, key)
			}
		case id == "" && exactlyOnce && seq == state.LastSeq:
			s.opts.Log.Warn("something else has published to the stream, "+
				"which interrupts exactly-once delivery each time; stop it"+s.orAtLeastOnce(),
				"stream", s.opts.Stream, "sequence", seq)
		}
	}
	for _, key := range beforeRemoved {
		delete(t.unstamped, key) // their stamp was erased, and no other tells a replay that is asked for from a repeat
	}
	t.Uncertain = t.Uncertain || state.FirstSeq > 1 || state.LastSeq >= tailSearch
	return t, nil
}

// followsValue is the header in which an at-least-once stamp says how far its writer knew the stream to reach.
func followsValue(identity string, sequence uint64) string {
	return identity + " " + strconv.FormatUint(sequence, 10)
}

// follows reports whether the stamp at seq landed after all that its writer knew to be stored. At-least-once writes
// are unconditional, so one can land in a stream that was just replaced or cut back. Its stamp would then vouch for
// messages that are gone.
func follows(header nats.Header, stream sink.Tail, seq uint64) bool {
	knownIdentity, number, unconditional := strings.Cut(header.Get(wire.HeaderFollows), " ")
	if !unconditional {
		return true // the server has checked it
	}
	knownSequence, _ := strconv.ParseUint(number, 10, 64)
	sameStream := knownIdentity == stream.Identity || stream.Continued
	return sameStream && knownSequence < seq
}

// storedHeader asks the stream's leader. The client's own GetMsg would accept
// the answer of a stale replica if the stream allows direct gets.
func (s *openStream) storedHeader(ctx context.Context, seq uint64) (nats.Header, bool, error) {
	var msg *nats.Msg
	ask := func(ctx context.Context) (err error) {
		subject := s.conn.API + "STREAM.MSG.GET." + s.name
		msg, err = s.conn.Core.RequestWithContext(ctx, subject, fmt.Appendf(nil, `{"seq":%d}`, seq))
		return err
	}
	// The answer has the body too. It can be seen arriving, unless a leaf node is still waiting for all of it.
	patience := natsconn.Timeout
	if s.link != nil {
		patience = s.pace.patience(s.limit)
	}
	err := s.conn.Transfer(ctx, patience, ask)
	if s.link != nil && errors.Is(err, natsconn.ErrStalled) {
		s.pace.learn(s.limit, patience, err)
	}
	if err != nil {
		return nil, false, err
	}
	var reply struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Header []byte `json:"hdrs"`
		} `json:"message"`
	}
	if err := json.Unmarshal(msg.Data, &reply); err != nil {
		return nil, false, err
	}
	if reply.Error != nil {
		if reply.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound {
			return nil, false, nil
		}
		return nil, false, reply.Error
	}
	header, _ := nats.DecodeHeadersMsg(reply.Message.Header) // another writer's message may have none
	return header, true, nil
}
