package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/fault"
)

const (
	// longestTransaction is Kafka's default.
	longestTransaction = 15 * time.Minute
	// transactionTimeout is the shortest that the sink asks for.
	transactionTimeout = 3 * kafkaconn.Timeout
)

var errShortTransactions = fault.Fatalf("Kafka does not allow transactions of %s", transactionTimeout).
	Fixf("raise the broker's transaction.max.timeout.ms")

func (o Options) noTransactions() error {
	return fault.Fatalf("this Kafka has no transactions").Fixf(`set %s = "at_least_once"`, o.key("delivery"))
}

// limits is what bounds every write to a cluster, whatever its topic.
type limits struct {
	// request bounds a request in bytes. A broker closes the connection at a larger one, and does not say why.
	request     int
	transaction time.Duration
	// brokers counts them, and config is the first one's, if the user may read it.
	brokers int
	config  map[string]string
}

// readLimits asks a broker for its limits. A user with the least ACLs may not, and is taken to have Kafka's defaults.
func (a *topicAdmin) readLimits(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	admin := kadm.NewClient(a.client.Client)
	cluster, err := admin.BrokerMetadata(ctx)
	if err == nil && len(cluster.Brokers) == 0 {
		err = errors.New("it has no brokers")
	}
	if err != nil {
		return a.client.Explain("describe the cluster", err)
	}
	a.limits.brokers = len(cluster.Brokers)
	if all, err := admin.DescribeBrokerConfigs(ctx, cluster.Brokers[0].NodeID); err == nil && len(all) == 1 {
		a.limits.config = kafkaconn.ConfigOf(all[0])
	}
	if bytes := a.limits.number("socket.request.max.bytes"); bytes > 0 {
		a.limits.request = min(a.limits.request, bytes)
	}
	if millis := a.limits.number("transaction.max.timeout.ms"); millis > 0 {
		a.limits.transaction = time.Duration(millis) * time.Millisecond
	}
	return nil
}

// number returns a setting of the broker, or zero if it is not known.
func (l limits) number(key string) int {
	n, _ := strconv.Atoi(l.config[key])
	return n
}

// batchRoom returns the largest batch of records that a topic with these settings takes. Besides its own limit, a batch
// must fit in one segment of the log, and in one request.
func (l limits) batchRoom(config map[string]string) int {
	const (
		defaultMaxBytes = 1_000_012
		largestBatch    = 64 << 20
		// requestRoom bounds a request's framing, with the names of the client, the transaction and the topic.
		requestRoom = 1 << 10
	)
	room := min(largestBatch, l.request-requestRoom)
	if segment, _ := strconv.Atoi(config[keySegmentBytes]); segment > 0 {
		room = min(room, segment)
	}
	own, _ := strconv.Atoi(config[keyMaxBytes])
	return min(room, cmp.Or(own, defaultMaxBytes))
}

// whyNoTransactions returns a reason that the cluster shows for which no transaction can begin, or nil.
func (a *topicAdmin) whyNoTransactions(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	if a.lacksTransactions(ctx) {
		return a.opts.noTransactions()
	}
	if a.limits.transaction < transactionTimeout {
		return errShortTransactions
	}
	// This is not fatal, as the other brokers may still be starting.
	replicas := a.limits.number("transaction.state.log.replication.factor")
	if replicas > a.limits.brokers && a.lacksTransactionLog(ctx) {
		return fmt.Errorf("the transaction log needs %d Kafka brokers, and there are %d; start more, or lower "+
			"transaction.state.log.replication.factor and transaction.state.log.min.isr on the broker",
			replicas, a.limits.brokers)
	}
	return nil
}

func (a *topicAdmin) lacksTransactions(ctx context.Context) bool {
	supported, err := a.client.Supports(ctx, kmsg.EndTxn)
	return err == nil && !supported
}

func (a *topicAdmin) lacksTransactionLog(ctx context.Context) bool {
	_, err := a.locate(ctx, "__transaction_state")
	return errors.Is(err, kerr.UnknownTopicOrPartition)
}

func byteCount(n int) string { return humanize.IBytes(uint64(n)) }
