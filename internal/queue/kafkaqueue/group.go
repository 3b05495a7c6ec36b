package kafkaqueue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/queue"
	"tailrace/internal/read/kafkaread"
	"tailrace/internal/retry"
)

// sessionTimeout is how long a dead instance keeps its partitions.
const sessionTimeout = 10 * time.Second

// group is this instance's membership of the queue's consumer group.
//
// A document's changes are in one partition, and Kafka gives a partition to one member at a time, so an ordered queue
// needs no lease of its own. A member that crashes leaves its last commit, and the next owner of its partitions repeats
// the calls that were not done by then.
type group struct {
	name         string
	kafka        kafkaread.Kafka
	subscription queue.Subscription
	admin        *kadm.Client
	recordLoss   func(context.Context, queue.Entry) error
	rereader     *rereader

	member *kafkaconn.Conn
	// life ends when the member leaves or fails, and end ends it.
	life context.Context
	end  context.CancelCauseFunc
	// hurry asks for a commit now.
	hurry chan struct{}

	// committing is held across a commit. It guards unconfirmed, and each partition's lastCommit.
	committing sync.Mutex
	// unconfirmed has the earlier values of committed that are still to be closed.
	unconfirmed []chan struct{}

	mu         sync.Mutex
	partitions map[kafkaread.Partition]*partition
	// awake is when this process was last seen to be running.
	awake time.Time
	// committed is closed once all that is done now has been committed.
	committed chan struct{}
	// undone has what a serial service has been given and has not acknowledged, in order.
	undone []claim
}

// partition is one that this member owns.
type partition struct {
	id kafkaread.Partition
	progress
	// arrived is the last offset that was read, or -1.
	arrived    int64
	lastCommit commit
	// held ends when the partition may be another member's, and revoke ends it.
	held   context.Context
	revoke context.CancelFunc
	// calling has the offsets whose calls are under way, and leaving says that no more may begin.
	calling map[int64]bool
	leaving bool
	// full says that it is not being fetched, as a commit could not describe more pending offsets.
	full bool
}

func partitionID(topic string, number int32) kafkaread.Partition {
	return kafkaread.Partition{Topic: topic, Number: number}
}

// join makes this instance a member until leave, even after ctx has ended: calls under way can still be committed.
func (g *group) join(ctx context.Context) (err error) {
	g.life, g.end = context.WithCancelCause(context.WithoutCancel(ctx))
	wanted, unwanted := g.kafka.Subscription(g.subscription.Filter)
	options := kafkaconn.Committed(
		kgo.ConsumerGroup(g.name),
		kgo.ConsumeRegex(),
		kgo.ConsumeTopics(wanted),
		kgo.ConsumeExcludeTopics(unwanted),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // an offset that has expired must be recorded as a gap
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.FetchMaxBytes(4<<20),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(time.Second),
		kgo.MetadataMaxAge(2*time.Second),
		kgo.OnOffsetsFetched(g.onAssigned),
		kgo.AdjustFetchOffsetsFn(g.checkLogs),
		kgo.OnPartitionsRevoked(g.onRevoked),
		kgo.OnPartitionsLost(g.onLost),
	)
	if g.subscription.IsSerial() {
		options = append(options, kgo.Balancers(allToOne{}))
	}
	g.member, err = kafkaconn.Dial(ctx, g.kafka.Cluster, options...)
	if err != nil {
		g.end(err)
		return err
	}
	g.awake = time.Now()
	go g.watchForPauses()
	go g.commitRegularly()
	return nil
}

// leave commits, and lets the others have the partitions at once.
func (g *group) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	g.mu.Lock()
	for _, p := range g.partitions {
		clear(p.calling) // they have had their time
	}
	g.mu.Unlock()
	g.member.AllowRebalance()
	_ = g.member.LeaveGroupContext(ctx) // it calls onRevoked; if it fails, the session runs out
	g.end(nil)
	g.member.Close()
	g.rereader.close()
}

// endIfPaused ends the membership of a process that has stood still. Its partitions may be another member's before it
// hears of that, and a call that it began now could come after later ones for the same document. mu must be held.
func (g *group) endIfPaused() {
	if time.Since(g.awake) > sessionTimeout/2 {
		g.end(errors.New("the process was paused for too long"))
	}
	g.awake = time.Now()
}

// watchForPauses keeps awake fresh, so that a quiet topic does not pass for a pause.
func (g *group) watchForPauses() {
	for g.life.Err() == nil {
		g.mu.Lock()
		g.endIfPaused()
		g.mu.Unlock()
		retry.Sleep(g.life, time.Second)
	}
}
