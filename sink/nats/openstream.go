package nats

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/wire"
)

// openStream is the connection to a stream, and what a writer knows of that stream.
type openStream struct {
	conn           *natsconn.Conn
	handle         jetstream.Stream
	name, identity string
	// sequence is that of the last message known to be in the stream.
	sequence uint64
	// limit is the size of the largest message, headers included.
	limit int
	pace  *pace
	// link is nil unless the stream is behind a leaf node.
	link *leafLink
}

// checkLink fails if a message of a size might not reach the stream.
func (s *openStream) checkLink(ctx context.Context, size int) error {
	if s.link == nil {
		return nil
	}
	return s.link.check(ctx, s, size)
}

// check fails unless the stream is the one that was opened, and still reaches the last known message.
func (s *openStream) check(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := s.handle.Info(ctx)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("the stream %s does not exist any more", s.name)
	case err != nil:
		return nil, s.conn.Explain("check the stream "+s.name, err)
	case natsconn.StreamIdentity(info) != s.identity:
		return nil, fmt.Errorf("the stream %s was replaced", s.name)
	case info.State.LastSeq < s.sequence:
		return nil, fmt.Errorf("the stream %s has lost messages: it ends at sequence %d, and had reached %d",
			s.name, info.State.LastSeq, s.sequence)
	}
	return info, nil
}

// strangeAckError is an acknowledgement that is not the one for the write.
type strangeAckError struct {
	stream   string
	sequence uint64
}

func (e strangeAckError) Error() string {
	if e.stream == "" {
		return "the answer is no stream's acknowledgement"
	}
	return fmt.Sprintf("the answer acknowledges sequence %d of the stream %s", e.sequence, e.stream)
}

// explain says what a failed publish means. Some answers have several causes, so it looks at the stream.
func (s *openStream) explain(ctx context.Context, err error) error {
	if natsconn.Full(err) {
		return fmt.Errorf("the stream %s is full, so reading pauses until it has room: %w", s.name, err)
	}
	noResponders := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse)
	if noResponders || natsconn.WrongSequence(err) || errors.As(err, new(strangeAckError)) {
		info, changed := s.check(ctx)
		switch {
		case changed != nil:
			return changed
		case noResponders:
			return fmt.Errorf("the stream %s exists, but did not take a message: %w", s.name, err)
		case natsconn.WrongSequence(err):
			return s.explainSequence(ctx, info.State.LastSeq, err)
		}
	}
	return s.conn.Explain("publish to the stream "+s.name, err)
}

// explainSequence says why the server has refused a write that expected the stream to end elsewhere.
func (s *openStream) explainSequence(ctx context.Context, end uint64, refusal error) error {
	if end == s.sequence {
		return fmt.Errorf("NATS refuses a write to the stream %s as out of sequence, "+
			"although nothing was added to it; if this lasts, see the server's log and disk: %w", s.name, refusal)
	}
	last, found, err := s.storedHeader(ctx, end)
	switch {
	case err != nil || !found:
		return fmt.Errorf("the stream %s has grown from sequence %d to %d since the last acknowledgement",
			s.name, s.sequence, end)
	case last.Get(wire.HeaderID) == "" && last.Get(headerPipeline) == "":
		return fmt.Errorf("something other than Tailrace has written to the stream %s, at sequence %d", s.name, end)
	}
	return fmt.Errorf("the stream %s has messages of Tailrace's that were not acknowledged here, up to sequence %d: "+
		"a write was stored late, or another instance has written", s.name, end)
}
