package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// pullBytes is the most that one pull asks for, unless a single message is larger. The server closes a connection
	// that does not take what it has queued within its write_deadline, and other answers wait behind these.
	pullBytes = 512 << 10
	// pullWait is how long the server keeps a pull open for more messages.
	pullWait = time.Second

	// BehindAPull is how long to wait for an answer that may be behind a pull's messages on a slow link.
	BehindAPull = time.Minute
)

// Pull asks a consumer for up to count messages, and passes each on as it arrives. It may get none.
//
// The client's own ways to fetch give up on a message that takes longer to arrive than the server would wait for one
// to exist. On a slow link they would never get a large one. This waits for the server's word that the pull is over.
func (n *Conn) Pull(ctx context.Context, consumer jetstream.Consumer, count int, each func(*nats.Msg) error) error {
	got, tooLarge, err := n.pull(ctx, consumer.CachedInfo(), count, pullBytes, each)
	if err == nil && got == 0 && tooLarge {
		_, _, err = n.pull(ctx, consumer.CachedInfo(), 1, 0, each)
	}
	return err
}

// pull makes one request. tooLarge says that it has ended at a message for which maxBytes had no room.
func (n *Conn) pull(
	ctx context.Context, consumer *jetstream.ConsumerInfo, count, maxBytes int, each func(*nats.Msg) error,
) (got int, tooLarge bool, err error) {
	inbox, err := n.Core.SubscribeSync(n.Core.NewInbox())
	if err != nil {
		return 0, false, err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // it fails only on a closed connection
	subject := n.API + "CONSUMER.MSG.NEXT." + consumer.Stream + "." + consumer.Name
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, count, maxBytes, pullWait)
	if err := n.Core.PublishRequest(subject, inbox.Subject, request); err != nil {
		return 0, false, err
	}
	// The server does not say that a pull is over if it has sent just as many messages or bytes as were asked for.
	for bytes := 0; got < count && (maxBytes == 0 || bytes < maxBytes); got++ {
		msg, err := n.next(ctx, inbox)
		if err != nil {
			return got, false, err
		}
		if msg.Reply == "" { // it cannot be acknowledged, so it is the server's own
			tooLarge, err = endOfPull(msg.Header)
			return got, tooLarge, err
		}
		bytes += msg.Size()
		if err := each(msg); err != nil {
			return got, false, err
		}
	}
	return got, false, nil
}

func endOfPull(status nats.Header) (tooLarge bool, err error) {
	switch description := status.Get("Description"); description {
	case "Message Size Exceeds MaxBytes":
		return true, nil
	case "Request Timeout", "Batch Completed":
		return false, nil
	default:
		return false, fmt.Errorf("NATS answers %s %s", status.Get("Status"), description)
	}
}

// next waits for the next answer to a pull. Time does not count while the connection is busy receiving, as the answer
// may be on its way or behind another.
func (n *Conn) next(ctx context.Context, inbox *nats.Subscription) (*nats.Msg, error) {
	const (
		quietSeconds, mostSeconds = 6, 600
		busyBytes                 = 8 << 10
	)
	for quiet, all := 0, 0; quiet < quietSeconds && all < mostSeconds; all++ {
		before := n.received()
		second, cancel := context.WithTimeout(ctx, time.Second)
		msg, err := inbox.NextMsgWithContext(second)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return msg, err
		}
		quiet++
		if n.received()-before >= busyBytes {
			quiet = 0
		}
	}
	return nil, ErrStalled
}
