package nats

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	natsconn "tailrace/internal/conn/nats"
)

// leafLink is what a sink has found out about the link between a leaf node and the hub that has the stream.
//
// A hub may take smaller messages than the leaf node does. It does not say so, but cuts the link, for every user of the
// leaf node, and would do so again at each retry. So each larger size is tried first, with a request that stores
// nothing. The first that fails sets the limit for as long as the sink lasts, and the link is cut only that once.
type leafLink struct {
	// carried is the largest size that has passed. limit is zero until a size has not.
	carried, limit atomic.Int64
	log            *slog.Logger
}

// firstTrial is the smallest size that is tried. It is twice a size that is taken on trust.
const firstTrial = 32 << 10

// bound lowers a limit on messages to that of the link.
func (l *leafLink) bound(limit int) int {
	if own := int(l.limit.Load()); own > 0 {
		return min(limit, own)
	}
	return limit
}

// check fails unless the link carries a message of a size. After a failure the sink must be opened again, so that the
// message is made to fit.
func (l *leafLink) check(ctx context.Context, s *openStream, size int) error {
	const longestHeaders = 4 << 10 // size has only a guess at them
	for {
		carried := max(int(l.carried.Load()), firstTrial/2)
		if carried >= min(size+longestHeaders, s.limit) {
			return nil
		}
		trial := min(2*carried, s.limit)
		err := s.pace.transfer(ctx, s.conn, load{trial, trial}, func(ctx context.Context) error {
			return s.conn.TryLink(ctx, s.name, trial, s.pace.patience(trial))
		})
		if errors.Is(err, natsconn.ErrLinkCut) {
			l.limit.Store(int64(carried))
			l.log.Warn("the leaf node's link was cut at a large message, so smaller ones are sent from now on; "+
				"set the stream's max_msg_size to the hub's max_payload, and the link is not cut at the next start",
				"stream", s.name, "cut_at_bytes", trial, "limit_bytes", carried)
			return fmt.Errorf("%w at a message of %s", err, humanize.IBytes(uint64(trial)))
		}
		if err != nil {
			return s.conn.Explain("try the leaf node's link", err)
		}
		l.carried.Store(int64(trial))
	}
}
